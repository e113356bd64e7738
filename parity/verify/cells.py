"""Columns of text as numbers and times. What can be read in two ways is refused, with the option that settles it."""

import re
import warnings

import pandas as pd
from pandas.tseries.api import guess_datetime_format

_MISSING = ["na", "n/a", "#n/a", "nan", "null", "none"]
_OFFSET = r"(?<=\d)\s*(?:Z|[+-]\d\d(?::?\d\d)?)$"


def is_text(column: pd.Series) -> bool:
    return pd.api.types.is_string_dtype(column) and not isinstance(column.dtype, pd.CategoricalDtype)


def has_digits(column: pd.Series) -> bool:
    return bool((column.str.contains(r"\d", na=False) if is_text(column) else column.notna()).any())


def starts_with_date(column: pd.Series) -> bool:
    """A plain number is not taken for one, though it may spell a year."""
    if not is_text(column) or column.isna().all():
        return pd.api.types.is_datetime64_any_dtype(column)
    first = column.dropna().iloc[0]
    with warnings.catch_warnings(action="ignore"):
        return not re.fullmatch(r"-?\d*[.,]?\d*", first) and guess_datetime_format(first) is not None


def numbers(column: pd.Series, decimal: str) -> pd.Series:
    """A column that is not text is left as it is. True and false are 1 and 0."""
    if not is_text(column):
        return column
    text = column.astype("string").str.lower()
    text = text.mask(text.isin(_MISSING)).replace({"true": "1", "false": "0"})
    plain = text if decimal == "." else text.str.replace(".", "?").str.replace(decimal, ".")
    values = pd.to_numeric(plain, errors="coerce")
    if (unread := values.isna() & text.notna()).any():
        found, other = column[unread].iloc[0], "," if decimal == "." else "."
        marks = f" If {other!r} is its decimal mark, say so with --decimal. If it separates thousands, remove it."
        advice = marks if other in found else ""
        raise ValueError(f"Column {column.name!r} has {found!r}, which is not a plain number.{advice}")
    return values.astype("int64" if pd.api.types.is_integer_dtype(values) and not values.hasnans else "float64")


def counts(column: pd.Series) -> pd.Series:
    values = pd.to_numeric(column, errors="coerce").astype("float64")
    if (wrong := values % 1 != 0).any():
        raise ValueError(f"The model counts time in integers, but {column.name!r} has {str(column[wrong].iloc[0])!r}.")
    return pd.to_numeric(column).astype("int64") if is_text(column) else column


def dates(column: pd.Series, date_format: str | None, zone: object) -> pd.Series:
    """Dates in one spelling. `zone` is the time zone of the model's own series, if they are known to have one.

    Without it, times with an offset from UTC keep their clock time if they all have the same, as days do across a
    change of clocks. Other times with an offset become UTC.
    """
    if pd.api.types.is_datetime64_any_dtype(column):
        return column
    codes, distinct = column.astype("string").str.strip().factorize()
    if not len(distinct):
        raise ValueError(f"Column {column.name!r} has no dates.")
    text = pd.Series(distinct, name=column.name)
    moments = _moments(text, date_format)
    if not (text.str.contains(":") & text.str.contains(re.compile(_OFFSET))).all():
        times = moments.dt.tz_localize(None)
    elif zone is not None:
        times = moments.dt.tz_convert(zone)
    else:
        local = text.str.replace(re.compile(_OFFSET), "", regex=True)
        clock = _moments(local, date_format and date_format.replace("%z", "").strip()).dt.tz_localize(None)
        times = clock if clock.dt.time.nunique() == 1 else moments.dt.tz_localize(None)
    return pd.Series(times.array.take(codes, allow_fill=True), column.index, name=column.name)


def _moments(text: pd.Series, date_format: str | None) -> pd.Series:
    first = text.iloc[0]
    with warnings.catch_warnings(action="ignore"):
        guesses = {guess_datetime_format(first, dayfirst=day_first) for day_first in (False, True)} - {None}
    formats = [date_format] if date_format else ["ISO8601"] if first[:4].isdigit() or not guesses else sorted(guesses)
    readings = {form: pd.to_datetime(text, format=form, errors="coerce", utc=True) for form in formats}
    unread = min((reading.isna() for reading in readings.values()), key=pd.Series.sum)
    if unread.any():
        raise ValueError(
            f"Column {text.name!r} has {text[unread].iloc[0]!r}, which is not a date of the form "
            f"{' or '.join(formats)}. Spell all dates one way, and if need be say which with --date-format."
        )
    whole = [reading for reading in readings.values() if not reading.hasnans]
    if not whole[0].equals(whole[-1]):
        raise ValueError(
            f"The dates in column {text.name!r}, such as {first!r}, can be read as {formats[0]} or as {formats[1]}. "
            "Say which with --date-format."
        )
    return whole[0]
