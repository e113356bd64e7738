"""A user's pandas or polars frame as checked columns, and a forecast as a frame of the same kind."""

from collections.abc import Mapping, Sequence
from typing import Any, TypeAlias

import numpy as np
import pandas as pd
import polars as pl

Frame: TypeAlias = pd.DataFrame | pl.DataFrame
PolarsTypes = Mapping[Any, Any] | None  # of the ids and times, if they came from polars


def select(frame: Frame, label: str, names: Sequence[str], optional: Sequence[str] = ()) -> pd.DataFrame:
    """The columns `names`, and those of `optional` that `frame` has. `label` names the frame in messages."""
    if not isinstance(frame, Frame):
        found = f"{type(frame).__module__}.{type(frame).__name__}"
        raise TypeError(f"{label} must be a pandas or polars DataFrame, got {found}.")
    present = list(frame.columns)
    if missing := [name for name in names if name not in present and name not in optional]:
        raise ValueError(f"{label} lacks the columns {missing}, which the model was trained with. It has {present}.")
    wanted = [name for name in dict.fromkeys([*names, *optional]) if name in present]
    if twice := [name for name in wanted if present.count(name) > 1]:
        raise ValueError(f"{label} has more than one column named {twice[0]!r}.")
    if not len(frame):
        raise ValueError(f"{label} has no rows.")
    return frame.select(wanted).to_pandas() if isinstance(frame, pl.DataFrame) else frame[wanted]


def polars_types(columns: Mapping[str, Any]) -> PolarsTypes:
    is_polars = all(isinstance(column, pl.Series) for column in columns.values())
    return {name: column.dtype for name, column in columns.items()} if is_polars else None


def as_index(column: Any) -> pd.Index:
    return pd.Index(column.to_pandas() if isinstance(column, pl.Series) else column)


def as_frame(columns: Mapping[str, pd.Index | np.ndarray], types: PolarsTypes) -> Frame:
    frame = pd.DataFrame(columns)
    return frame if types is None else pl.from_pandas(frame, nan_to_null=False).cast(types)


def describe(value: Any) -> str:
    """A cell, in words."""
    return "a missing value (NaN)" if pd.isna(value) else repr(str(value))


def place(series: Any, time: Any) -> str:
    return f"series {str(series)!r} at {time}"


def others(faults: np.ndarray) -> str:
    return f" (and {faults.sum() - 1:,} more)" if faults.sum() > 1 else ""
