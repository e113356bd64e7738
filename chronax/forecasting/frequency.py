"""The step between a model's times, which is a number, a pandas frequency or a polars one."""

import dataclasses
import re
import warnings

import numpy as np
import pandas as pd
import polars as pl
import utilsforecast.processing as ufp

_POLARS = re.compile(r"(\d+(ns|us|ms|s|mo|m|h|d|w|q|y))+")
# The names that pandas had before 2.2, which the folders of that time hold.
_RENAMED = {
    **{old: f"{old}E" for old in ("M", "BM", "SM", "CBM", "Q", "BQ", "Y", "BY")},
    "A": "YE",
    "BA": "BYE",
    "AS": "YS",
    "BAS": "BYS",
    "H": "h",
    "BH": "bh",
    "CBH": "cbh",
    "T": "min",
    "S": "s",
    "L": "ms",
    "U": "us",
    "N": "ns",
}


@dataclasses.dataclass(frozen=True)
class Frequency:
    """`step` is an integer, pandas' offset, or polars' text. The libraries differ: to pandas, "1w" means Sundays."""

    name: str
    step: int | pd.DateOffset | str

    @classmethod
    def read(cls, freq: int | str, *, from_pandas: bool) -> "Frequency":
        """`from_pandas` says that the model is known to have been fitted on a pandas frame."""
        if isinstance(freq, int) or (_POLARS.fullmatch(freq) and not from_pandas):
            return cls(str(freq), freq)
        present = re.sub(r"(?<![-A-Za-z])[A-Z]+(?![a-z])", lambda found: _RENAMED.get(found[0], found[0]), freq)
        try:
            with warnings.catch_warnings(action="ignore"):  # of spellings that pandas will drop
                return cls(freq, pd.tseries.frequencies.to_offset(present))
        except ValueError as error:
            raise ValueError(f"chronax cannot honour freq={freq!r}, which neither pandas nor polars knows.") from error

    @property
    def counted(self) -> bool:
        """Whether times are integers."""
        return isinstance(self.step, int)

    def following(self, times: pd.Index, h: int) -> pd.Index:
        """The h times after each of `times`, `[len(times) · h]`."""
        if (length := self._length(times)) is not None:
            return times.repeat(h) + np.tile(np.arange(1, h + 1) * length, len(times))
        codes, distinct = times.factorize()
        if isinstance(self.step, str):
            last = pl.from_pandas(distinct.to_series())
            found = ufp.make_future_dataframe(last, last, self.step, h)["ds"].to_pandas()
        else:
            found = ufp.time_ranges(ufp.offset_times(distinct, self.step, 1), self.step, h)
        return pd.Index(found).astype(times.dtype)[(h * codes[:, None] + np.arange(h)).ravel()]

    def _length(self, times: pd.Index) -> np.timedelta64 | None:
        """A step in the unit of `times`, if all are equally long. With a time zone, days are not."""
        is_plain = isinstance(times, pd.DatetimeIndex) and times.tz is None
        if not is_plain or not isinstance(self.step, pd.offsets.Tick | pd.offsets.Day):
            return None
        units, rest = divmod(self.step.nanos, pd.Timedelta(1, times.unit).value)
        return None if rest else np.timedelta64(units, times.unit)
