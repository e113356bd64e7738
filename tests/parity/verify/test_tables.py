"""Files as people save them give the clean file's table, or a message that names the cause."""

import types

import pandas as pd
import pytest

from chronax.forecasting.frequency import Frequency
from chronax.forecasting.schema import Schema
from parity.verify.files import read_table
from parity.verify.tables import TableReader

CLEAN = "unique_id,ds,y\nNA,2024-01-12,1.5\nNA,2024-01-13,2.5\nb,2024-01-12,3.5\nb,2024-01-13,4.5\n"
EXPECTED = [
    ["NA", pd.Timestamp("2024-01-12"), 1.5],
    ["NA", pd.Timestamp("2024-01-13"), 2.5],
    ["b", pd.Timestamp("2024-01-12"), 3.5],
    ["b", pd.Timestamp("2024-01-13"), 4.5],
]


def spelled(form):
    return CLEAN.replace("2024-01-12", form.format(12)).replace("2024-01-13", form.format(13))


def reader(freq="D", columns=None, **options):
    return TableReader(
        Schema("unique_id", "ds", "y", Frequency.read(freq, from_pandas=True), **columns or {}), **options
    )


def rows(path, content=None, using=None, **options):
    if content is not None:
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return (using or reader(**options)).frames(read_table(path), None)[0].to_numpy().tolist()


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
    "title with a comma": "Sales, by shop\n" + CLEAN,
    "empty column": CLEAN.replace("\n", ",\n").replace("y,\n", "y,note\n"),
    "spaced names": CLEAN.replace("unique_id", "Unique Id"),
    "capitals": CLEAN.replace("unique_id,ds,y", "Unique_ID,DS,Y"),
    "day first": spelled("{}.01.2024"),
    "month first": spelled("1/{}/2024"),
    "month names": spelled("{} Jan 2024"),
    "digits": spelled("202401{}"),
    "offsets": spelled("2024-01-{}T00:00+01:00"),
    "wide": "date,NA,b\n2024-01-12,1.5,3.5\n2024-01-13,2.5,4.5\n",
    "wide, with an empty column": "date,NA,c,b\n2024-01-12,1.5,,3.5\n2024-01-13,2.5,,4.5\n",
    "wide, with remarks": "date,NA,note,b\n2024-01-12,1.5,checked,3.5\n2024-01-13,2.5,,4.5\n",
    "wide, with the dates last": "NA,b,date\n1.5,3.5,2024-01-12\n2.5,4.5,2024-01-13\n",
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
    assert rows(tmp_path / "data.csv", "ds,y\n1,1.5\n,\n2,2.5\n", freq=1) == [["y", 1, 1.5], ["y", 2, 2.5]]
    with pytest.raises(ValueError, match="counts time in integers, but 'ds' has '2024-01-12'"):
        rows(tmp_path / "data.csv", CLEAN, freq=1)


def test_an_accent_matches_however_it_is_saved(tmp_path):
    using = reader(columns={"hist": ("shop",), "categories": {"shop": {"caf\u00e9": 1}}})
    assert rows(tmp_path / "data.csv", "unique_id,ds,y,shop\na,2024-01-12,1,cafe\u0301\n", using)[0][3] == "caf\u00e9"


def test_ids_and_categories_are_text(tmp_path):
    content = "unique_id,ds,y,shop,day\n1.1,2024-01-12,1,01,01\n1.10,2024-01-12,2,02,2.0\n1.10,2024-01-13,2,2,2\n"
    known = {"shop": {"01": 1, "02": 2}, "day": {1: 1, 2: 2}}
    using = reader(columns={"hist": ("shop", "day"), "categories": known})
    found = [(row[0], *row[3:]) for row in rows(tmp_path / "data.csv", content, using)]
    assert found == [("1.1", "01", 1), ("1.10", "02", 2), ("1.10", "2", 2)]
    assert using.notes == [
        "Column 'shop' has 1 value that the model does not know, such as '2'. It knows ['01', '02']."
    ]


@pytest.mark.parametrize(("ids", "expected"), [(["9", "10"], [9, 10]), (["9", "09"], ["9", "09"])])
def test_ids_are_integers_if_the_models_are(ids, expected, tmp_path):
    stored = types.SimpleNamespace(ids=pd.Index([9, 10]), last_times=pd.DatetimeIndex([]))
    content = "unique_id,ds,y\n" + "".join(f"{each},2024-01-12,1\n" for each in ids)
    assert [row[0] for row in rows(tmp_path / "data.csv", content, stored=stored)] == expected


@pytest.mark.parametrize("freq", ["D", "h"])
@pytest.mark.parametrize("is_stored", [False, True])
def test_times_across_a_change_of_clocks(freq, is_stored, tmp_path):
    times = pd.date_range("2024-10-26" if freq == "D" else "2024-10-27", periods=5, freq=freq, tz="Europe/Berlin")
    stored = types.SimpleNamespace(ids=pd.Index(["y"]), last_times=times) if is_stored else None
    content = pd.DataFrame({"ds": times, "y": 1}).to_csv(index=False)
    expected = times if is_stored else times.tz_localize(None) if freq == "D" else times.tz_convert(None)
    assert [row[1] for row in rows(tmp_path / "data.csv", content, freq=freq, stored=stored)] == list(expected)


def test_series_of_a_wide_file_start_and_end_where_their_values_do(tmp_path):
    content = "date,NA,b\n2024-01-11,,3.5\n2024-01-12,1.5,4.5\n2024-01-13,2.5,\n"
    earlier = [["b", time - pd.Timedelta(days=1), y] for _, time, y in EXPECTED[2:]]
    assert rows(tmp_path / "data.csv", content) == EXPECTED[:2] + earlier


def test_a_missing_column_is_named(tmp_path):
    with pytest.raises(ValueError, match=r"The table lacks the columns \['price'\]"):
        rows(tmp_path / "data.csv", CLEAN, columns={"futr": ("price",)})


REFUSED = {
    "decimal commas": (CLEAN.replace(",", ";").replace(".", ","), "'1,5', which is not a plain number.*--decimal"),
    "empty": ("", "no line names two columns"),
    "no rows": ("unique_id,ds,y\n", "'ds' has no dates"),
    "same name twice": ("date,a,a\n2024-01-12,1,2\n", "'a' more than once"),
    "ragged": (CLEAN + "b,2024-01-14,5,5\n", "Expected 3 fields in line 6"),
    "utf-16": (CLEAN.encode("utf-16"), "is not UTF-8 text"),
    "ambiguous dates": ("ds,y\n01/02/2024,1\n", "'01/02/2024', can be read as %d/%m/%Y or as %m/%d/%Y"),
    "mixed dates": (CLEAN.replace("b,2024-01-13", "b,13 Jan"), "has '13 Jan', which is not a date"),
    "no times": (CLEAN.replace("ds", "day"), r"lacks the columns \['ds'\]"),
    "no ids": (CLEAN.replace("unique_id", "shop"), "no column 'unique_id'.*'ds' has '2024-01-12' more than once"),
    "ids left out": ("ds,y\n2024-01-12,1\n2024-01-12,2\n", "no column 'unique_id'.*Nor does it have one row for each"),
    "other names": ("shop,day,y\na1,2024-01-12,1\n", "no column 'unique_id'.*so it was read as wide"),
}


@pytest.mark.parametrize(("content", "message"), REFUSED.values(), ids=REFUSED)
def test_the_cause_is_named(content, message, tmp_path):
    with pytest.raises(ValueError, match=message):
        rows(tmp_path / "data.csv", content)
