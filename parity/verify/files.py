"""Reads a user's CSV or Parquet file. Every cell of a CSV file stays text, until the model says what it holds."""

import csv
import itertools
import warnings
from pathlib import Path

import pandas as pd

SEPARATORS = ",;\t|"
_LINES_SEARCHED = 50  # for the header


def read_table(path: Path) -> pd.DataFrame:
    """Parquet, or UTF-8 text with a header line. Titles, blank rows and blank unnamed columns are dropped."""
    try:
        table = pd.read_parquet(path) if path.suffix.lower() in (".parquet", ".pq") else _read_text(path)
    except UnicodeDecodeError as error:
        raise ValueError(f"{path} is not UTF-8 text. Save it as 'CSV UTF-8', or as a .parquet file.") from error
    except pd.errors.ParserWarning as error:
        raise ValueError(f"The rows of {path} have more fields than its header names.") from error
    except (ValueError, csv.Error) as error:
        raise ValueError(f"Cannot read {path}: {str(error).strip()}") from error
    if any(table.index.names) or isinstance(table.index, pd.DatetimeIndex):
        table = table.reset_index()
    return table.dropna(how="all")


def _read_text(path: Path) -> pd.DataFrame:
    above, separator, names = _header(path)
    named = [name for name in names if name]
    if twice := [name for name in named if named.count(name) > 1]:
        raise ValueError(f"its header has {twice[0]!r} more than once. It must name each column, once.")
    options = {"sep": separator, "skipinitialspace": True, "index_col": False, "keep_default_na": False}
    with warnings.catch_warnings(action="error", category=pd.errors.ParserWarning):
        table = pd.read_csv(path, encoding="utf-8-sig", skiprows=above, dtype="string", na_values=[""], **options)
    table = table.apply(lambda column: column.str.strip().replace("", None))
    spare = [label for label, name in zip(table, names, strict=True) if not name and table[label].isna().all()]
    return table.drop(columns=spare).rename(columns=str.strip)


def _header(path: Path) -> tuple[int, str, list[str]]:
    """Its line, separator and names. A title is told by having fewer filled fields than the rows of the table."""
    with path.open(encoding="utf-8-sig") as file:
        lines = list(itertools.islice(file, _LINES_SEARCHED))

    def split(separator: str) -> list[list[str]]:
        return [[cell.strip() for cell in next(csv.reader([line], delimiter=separator), [])] for line in lines]

    def used(fields: list[str]) -> int:
        return max((place + 1 for place, cell in enumerate(fields) if cell), default=0)

    # A comma that is a decimal mark splits the rows, but not the header. A separator splits both.
    separator = max(reversed(SEPARATORS), key=lambda each: sum(used(fields) > 1 for fields in split(each)))
    rows = [(number, fields) for number, fields in enumerate(split(separator)) if used(fields) > 1]
    if not rows:
        raise ValueError("no line names two columns or more, separated by commas, semicolons, tabs or bars.")
    width = sorted(used(fields) for _, fields in rows)[(len(rows) - 1) // 2]
    number, names = next(row for row in rows if used(row[1]) >= width)
    return number, separator, names
