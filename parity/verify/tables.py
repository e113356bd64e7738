"""Reads a user's CSV or Parquet file as a long table. The values are checked later, by series and time."""

import csv
import warnings
from pathlib import Path

import pandas as pd
from pandas.tseries.api import guess_datetime_format

SEPARATORS = ",;\t|"


def read_table(path: Path, *, decimal: str = ".") -> pd.DataFrame:
    """Parquet, or UTF-8 text with a header line. A title, blank rows and blank unnamed columns are dropped."""
    try:
        table = pd.read_parquet(path) if path.suffix.lower() in (".parquet", ".pq") else _read_text(path, decimal)
    except UnicodeDecodeError as error:
        raise ValueError(f"{path} is not UTF-8 text. Save it as 'CSV UTF-8', or as a .parquet file.") from error
    except pd.errors.ParserWarning as error:
        raise ValueError(f"{path} has more fields than its first line names. Is that line a title?") from error
    except ValueError as error:
        raise ValueError(f"Cannot read {path}: {str(error).strip()}") from error
    if any(table.index.names) or isinstance(table.index, pd.DatetimeIndex):
        table = table.reset_index()
    return table.dropna(how="all")


def as_long(
    table: pd.DataFrame, *, id_col: str, time_col: str, target_col: str, dated: bool, date_format: str | None = None
) -> pd.DataFrame:
    """A table without `id_col` is wide: the times are in `time_col` or the first column, and each other is a series."""
    table = _with_names(table, [id_col, time_col])
    is_wide = id_col not in table
    table = table if is_wide else _with_names(table, [target_col])
    times = table.columns[0] if is_wide and time_col not in table else time_col
    if times not in table or (is_wide and {time_col, target_col} < set(table)):
        missing = id_col if is_wide else time_col
        raise ValueError(f"The table looks long, but has no column {missing!r}. Its columns are {list(table)}.")
    try:
        table = table.assign(**{str(times): _dates(table[times], date_format) if dated else _counts(table[times])})
    except ValueError as error:
        wide = f" The table has no column {id_col!r}, so it was read as wide: times, then a column a series."
        raise ValueError(f"{error}{wide if is_wide else ''}") from error
    if not is_wide:
        return table
    long = table.set_index(times).melt(ignore_index=False).reset_index()
    return long.set_axis([time_col, id_col, target_col], axis=1)


def _with_names(table: pd.DataFrame, names: list[str]) -> pd.DataFrame:
    """Renames each column that is the only one to differ from a missing name in letter case."""
    alike = {name: [c for c in table if str(c).casefold() == name.casefold()] for name in names if name not in table}
    return table.rename(columns={found[0]: name for name, found in alike.items() if len(found) == 1})


def _read_text(path: Path, decimal: str) -> pd.DataFrame:
    with path.open(encoding="utf-8-sig") as file:
        lines = ((number, *_fields(line)) for number, line in enumerate(file))
        above, separator, names = next((line for line in lines if any(line[2][1:])), (0, "", []))
    named = [name for name in names if name]
    if not names:
        raise ValueError("no line names two columns or more, separated by commas, semicolons, tabs or bars.")
    if twice := [name for name in named if named.count(name) > 1]:
        raise ValueError(f"its header has {twice[0]!r} more than once. It must name each column, once.")
    options = {"sep": separator, "decimal": decimal, "skipinitialspace": True, "index_col": False, "low_memory": False}
    with warnings.catch_warnings(action="error", category=pd.errors.ParserWarning):
        table = pd.read_csv(
            path, encoding="utf-8-sig", skiprows=above, keep_default_na=False, na_values=[""], **options
        )
    spare = [label for label, name in zip(table, names, strict=True) if not name and table[label].isna().all()]
    stripped = {label: column.str.strip() for label, column in table.items() if pd.api.types.is_string_dtype(column)}
    return table.assign(**stripped).drop(columns=spare).rename(columns=str.strip)


def _fields(line: str) -> tuple[str, list[str]]:
    separator = max(SEPARATORS, key=line.count)
    return separator, [name.strip() for name in next(csv.reader([line], delimiter=separator))]


def _counts(column: pd.Series) -> pd.Series:
    numbers = pd.to_numeric(column, errors="coerce")
    if (wrong := numbers % 1 != 0).any():
        raise ValueError(f"The model counts time in integers, but {column.name!r} has {str(column[wrong].iloc[0])!r}.")
    return numbers.astype("int64")


def _dates(column: pd.Series, date_format: str | None) -> pd.Series:
    """Dates in one spelling. Times with an offset from UTC become UTC."""
    if pd.api.types.is_datetime64_any_dtype(column):
        return column
    text = column.astype("string").str.strip()
    if text.isna().all():
        raise ValueError(f"Column {column.name!r} has no dates.")
    first = text.dropna().iloc[0]
    with warnings.catch_warnings(action="ignore"):
        guesses = {guess_datetime_format(first, dayfirst=day_first) for day_first in (False, True)} - {None}
    formats = [date_format] if date_format else ["ISO8601"] if first[:4].isdigit() or not guesses else sorted(guesses)
    readings = {form: pd.to_datetime(text, format=form, errors="coerce", utc=True) for form in formats}
    unread = min((reading.isna() & text.notna() for reading in readings.values()), key=pd.Series.sum)
    if unread.any():
        raise ValueError(
            f"Column {column.name!r} has {text[unread].iloc[0]!r}, which is not a date of the form "
            f"{' or '.join(formats)}. Spell all dates one way, and if need be say which with --date-format."
        )
    whole = [reading for reading in readings.values() if reading.count() == text.count()]
    if not whole[0].equals(whole[-1]):
        raise ValueError(
            f"The dates in column {column.name!r}, such as {first!r}, can be read as {formats[0]} or as {formats[1]}. "
            "Say which with --date-format."
        )
    return whole[0].dt.tz_localize(None)
