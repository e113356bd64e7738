"""Files as people save them give the clean file's table, or a message that names the cause."""

import pandas as pd
import pytest

from parity.verify.tables import as_long, read_table

CLEAN = "unique_id,ds,y\nNA,2024-01-12,1.5\nNA,2024-01-13,2.5\nb,2024-01-12,3.5\nb,2024-01-13,4.5\n"
EXPECTED = [
    ["NA", pd.Timestamp("2024-01-12"), 1.5],
    ["NA", pd.Timestamp("2024-01-13"), 2.5],
    ["b", pd.Timestamp("2024-01-12"), 3.5],
    ["b", pd.Timestamp("2024-01-13"), 4.5],
]


def spelled(form):
    return CLEAN.replace("2024-01-12", form.format(12)).replace("2024-01-13", form.format(13))


def rows(path, content=None, decimal=".", dated=True, **options):
    if content is not None:
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
    table = read_table(path, decimal=decimal)
    long = as_long(table, id_col="unique_id", time_col="ds", target_col="y", dated=dated, **options)
    return long[["unique_id", "ds", "y"]].to_numpy().tolist()


SAME = {
    "clean": CLEAN,
    "semicolons": CLEAN.replace(",", ";"),
    "tabs": CLEAN.replace(",", "\t"),
    "spaces": CLEAN.replace(",", " , "),
    "bom and crlf": "\ufeff" + CLEAN.replace("\n", "\r\n"),
    "blank rows": "\n" + CLEAN.replace("\nb", "\n\n,,\nb"),
    "blank columns": CLEAN.replace("\n", ",,\n"),
    "title": "Sales by shop\n\n" + CLEAN,
    "padded title": "Sales by shop,,\n" + CLEAN,
    "capitals": CLEAN.replace("unique_id,ds,y", "Unique_ID,DS,Y"),
    "day first": spelled("{}.01.2024"),
    "month first": spelled("1/{}/2024"),
    "month names": spelled("{} Jan 2024"),
    "digits": spelled("202401{}"),
    "offsets": spelled("2024-01-{}T01:00+01:00"),
    "wide": "date,NA,b\n2024-01-12,1.5,3.5\n2024-01-13,2.5,4.5\n",
    "wide, from an index": ",NA,b\n2024-01-12,1.5,3.5\n2024-01-13,2.5,4.5\n",
}


@pytest.mark.parametrize("content", SAME.values(), ids=SAME)
def test_the_same_table(content, tmp_path):
    assert rows(tmp_path / "data.csv", content) == EXPECTED


def test_options_settle_what_is_ambiguous(tmp_path):
    content = "unique_id;ds;y\nNA;12/01/2024;1,5\n"
    assert rows(tmp_path / "data.csv", content, decimal=",", date_format="%d/%m/%Y") == EXPECTED[:1]


def test_parquet_with_the_dates_as_its_index(tmp_path):
    long = pd.DataFrame(EXPECTED, columns=["unique_id", "ds", "y"])
    long.pivot(index="ds", columns="unique_id", values="y").to_parquet(tmp_path / "wide.parquet")
    long.to_parquet(tmp_path / "long.parquet")
    assert rows(tmp_path / "wide.parquet") == rows(tmp_path / "long.parquet") == EXPECTED


def test_counted_time(tmp_path):
    assert rows(tmp_path / "data.csv", "ds,y\n1,1.5\n,\n2,2.5\n", dated=False) == [["y", 1, 1.5], ["y", 2, 2.5]]
    with pytest.raises(ValueError, match="counts time in integers, but 'ds' has '2024-01-12'"):
        rows(tmp_path / "data.csv", CLEAN, dated=False)


REFUSED = {
    "title with a comma": ("Sales, by shop\n" + CLEAN, "more fields than its first line.*title"),
    "empty": ("", "no line names two columns"),
    "no rows": ("unique_id,ds,y\n", "'ds' has no dates"),
    "same name twice": ("date,a,a\n2024-01-12,1,2\n", "'a' more than once"),
    "ragged": (CLEAN + "b,2024-01-14,5,5\n", "Expected 3 fields in line 6"),
    "utf-16": (CLEAN.encode("utf-16"), "is not UTF-8 text"),
    "ambiguous dates": ("ds,y\n01/02/2024,1\n", "'01/02/2024', can be read as %d/%m/%Y or as %m/%d/%Y"),
    "mixed dates": (CLEAN.replace("b,2024-01-13", "b,13 Jan"), "has '13 Jan', which is not a date"),
    "no times": (CLEAN.replace("ds", "day"), "no column 'ds'"),
    "no ids": (CLEAN.replace("unique_id", "Unique Id"), "looks long, but has no column 'unique_id'"),
    "other id": (CLEAN.replace("unique_id,ds", "shop,day"), "no column 'unique_id', so it was read as wide"),
}


@pytest.mark.parametrize(("content", "message"), REFUSED.values(), ids=REFUSED)
def test_the_cause_is_named(content, message, tmp_path):
    with pytest.raises(ValueError, match=message):
        rows(tmp_path / "data.csv", content)
