"""Users' data frames, checked and turned into panels. Nothing here loops over series."""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from chronax.forecasting.panel import MASK, Panel, place
from chronax.forecasting.series_scalers import SeriesScaler


@dataclasses.dataclass(frozen=True)
class Schema:
    """What the models of a folder expect of a frame."""

    id_col: str
    time_col: str
    target_col: str
    freq: int | pd.DateOffset
    futr: tuple[str, ...] = ()
    hist: tuple[str, ...] = ()
    static: tuple[str, ...] = ()
    categories: Mapping[str, Mapping[Any, int]] = dataclasses.field(default_factory=dict)
    scaler: str | None = None
    static_scaler: str | None = None

    @property
    def temporal(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys([self.target_col, *self.futr, *self.hist]))


def read_panel(schema: Schema, df: pd.DataFrame, static_df: pd.DataFrame | None, *, reach: int | None) -> Panel:
    """Sorts, checks, encodes and scales. Only the last `reach` rows of a series will be read, or all if `None`."""
    ids, codes, times = _keys(schema, df, "df", schema.temporal)
    ticks = times.asi8 if isinstance(times, pd.DatetimeIndex) else times.to_numpy()
    in_order = np.where(codes[1:] == codes[:-1], ticks[1:] >= ticks[:-1], codes[1:] > codes[:-1]).all()
    order = slice(None) if in_order else np.lexsort((ticks, codes))
    names = [*schema.temporal, *([MASK] if MASK in df else [])]
    columns = {MASK: np.ones(len(df), np.float32)} | {name: _numbers(schema, df[name])[order] for name in names}
    panel = Panel(ids, np.append(0, np.bincount(codes).cumsum()), times[order], columns)
    _check_times(panel, schema.freq)
    _check_values(panel, df, order, None if schema.scaler else reach)
    scalers = {}
    for name in schema.temporal:
        if schema.scaler and name not in schema.categories:
            if schema.scaler == "boxcox" and (negative := columns[name] < 0).any():
                raise ValueError(
                    f"boxcox needs values of 0 or more: {name!r} of {panel.where(int(negative.argmax()))}."
                )
            scalers[name] = SeriesScaler(schema.scaler)
            columns[name] = scalers[name].fit_apply(columns[name], panel.bounds)
    return dataclasses.replace(panel, static=_read_static(schema, static_df, ids), scalers=scalers)


def future_times(schema: Schema, panel: Panel, h: int) -> pd.Index:
    """The h times that follow each series, `[N · h]`."""
    codes, last = panel.times[panel.bounds[1:] - 1].factorize()
    steps = [last + schema.freq]
    steps += [steps[0] + step * schema.freq for step in range(1, h)]
    return steps[0].append(steps[1:])[(codes[:, None] + len(last) * np.arange(h)).ravel()]


def read_future(schema: Schema, futr_df: pd.DataFrame | None, panel: Panel, times: pd.Index) -> dict[str, np.ndarray]:
    """The future columns at `times`, encoded and scaled as the panel's are, each `[N, h]`. Other rows are not used."""
    if not schema.futr:
        return {}
    if futr_df is None:
        raise ValueError(f"The model reads the future values of {list(schema.futr)}. Pass them as futr_df.")
    ids, codes, given_times = _keys(schema, futr_df, "futr_df", schema.futr)
    series = np.arange(len(panel.ids)).repeat(len(times) // len(panel.ids))
    given = pd.MultiIndex.from_arrays([codes, given_times])
    if not given.is_unique:
        row = given.duplicated().argmax()
        raise ValueError(f"futr_df has more than one row for {place(ids[codes[row]], given_times[row])}.")
    rows = given.get_indexer(pd.MultiIndex.from_arrays([ids.get_indexer(panel.ids)[series], times]))
    future = {}
    for name in schema.futr:
        values = np.where(rows < 0, np.nan, _numbers(schema, futr_df[name])[rows])
        if (bad := ~np.isfinite(values)).any():
            row = bad.argmax()
            fault = "has no row" if rows[row] < 0 else f"has {_describe(futr_df[name].iloc[rows[row]])} in {name!r}"
            raise ValueError(f"futr_df {fault} for {place(panel.ids[series[row]], times[row])}{_others(bad)}.")
        values = values.reshape(len(panel.ids), -1)
        future[name] = panel.scalers[name].apply(values) if name in panel.scalers else values
    return future


def _require(df: pd.DataFrame, label: str, names: Sequence[str]) -> None:
    if not isinstance(df, pd.DataFrame):
        raise TypeError(f"{label} must be a pandas DataFrame, got {type(df).__module__}.{type(df).__name__}.")
    if missing := [name for name in names if name not in df]:
        raise ValueError(f"{label} lacks the columns {missing}, which the model was trained with. It has {list(df)}.")
    if twice := [name for name in names if list(df).count(name) > 1]:
        raise ValueError(f"{label} has more than one column named {twice[0]!r}.")
    if df.empty:
        raise ValueError(f"{label} has no rows.")


def _keys(schema: Schema, df: pd.DataFrame, label: str, names: Sequence[str]) -> tuple[pd.Index, np.ndarray, pd.Index]:
    """The sorted ids, and each row's place among them and its time."""
    _require(df, label, [schema.id_col, schema.time_col, *names])
    codes, ids = df[schema.id_col].factorize(sort=True)
    times = pd.Index(df[schema.time_col])
    counted = isinstance(schema.freq, int)
    if not (pd.api.types.is_integer_dtype(times) if counted else isinstance(times, pd.DatetimeIndex)):
        wanted = "integers" if counted else "timestamps (see pandas.to_datetime)"
        raise ValueError(f"The model needs {wanted} in {schema.time_col!r}, and {label} has {times.dtype}.")
    if (blank := (codes < 0) | times.isna()).any():
        row = blank.argmax()
        raise ValueError(f"{label} has a row with no id or no time: {place(df[schema.id_col].iloc[row], times[row])}.")
    return ids, codes, times


def _numbers(schema: Schema, column: pd.Series) -> np.ndarray:
    """float32, with NaN for what is not a number. A category becomes its code, or 0 if it was not seen in training."""
    if column.name in schema.categories:
        codes, values = column.factorize()
        known = schema.categories[column.name]
        return np.array([*(known.get(value, 0) for value in values), np.nan], np.float32)[codes]
    with np.errstate(over="ignore"):
        return pd.to_numeric(column, errors="coerce").to_numpy(np.float32, na_value=np.nan)


def _check_times(panel: Panel, freq: int | pd.DateOffset) -> None:
    codes, distinct = panel.times.factorize()
    following = distinct + freq
    wrong = distinct.get_indexer(following)[codes[:-1]] != codes[1:]
    wrong[panel.bounds[1:-1] - 1] = False
    if not wrong.any():
        return
    row = wrong.argmax()
    if codes[row] == codes[row + 1]:
        raise ValueError(f"There is a duplicate timestamp: more than one row for {panel.where(row)}.")
    expected, found = following[codes[row]], panel.times[row + 1]
    fix = f" Fill it in, with {MASK} = 0 if the values are unknown." if found > expected else ""
    raise ValueError(
        f"There is {'a gap' if fix else 'too short a step'} after {panel.where(row)}{_others(wrong)}: at the model's "
        f"frequency, {getattr(freq, 'freqstr', freq)}, the next time is {expected}, but the next row has {found}.{fix}"
    )


def _check_values(panel: Panel, df: pd.DataFrame, order: Any, reach: int | None) -> None:
    mask = panel.columns[MASK]
    for name, values in panel.columns.items():
        bad = (mask != 0) & (mask != 1) if name == MASK else ~np.isfinite(values)
        if name != MASK and reach is not None and bad.any():
            to_the_end = panel.bounds[1:].repeat(np.diff(panel.bounds)) - np.arange(len(bad))
            bad &= (mask == 1) | (to_the_end <= reach)
        if bad.any():
            row = bad.argmax()
            rule = "0 or 1" if name == MASK else f"a finite number, even where {MASK} is 0"
            raise ValueError(
                f"Column {name!r} has {_describe(df[name].iloc[order].iloc[row])} for {panel.where(row)}"
                f"{_others(bad)}. The model needs {rule}."
            )


def _read_static(schema: Schema, static_df: pd.DataFrame | None, ids: pd.Index) -> dict[str, np.ndarray]:
    if not schema.static:
        return {}
    if static_df is None:
        raise ValueError(f"The model reads the static columns {list(schema.static)}. Pass them as static_df.")
    _require(static_df, "static_df", [schema.id_col, *schema.static])
    static_df = static_df.sort_values(schema.id_col)
    given = pd.Index(static_df[schema.id_col])
    if not given.is_unique:
        raise ValueError(f"static_df has more than one row for series {str(given[given.duplicated()][0])!r}.")
    rows = given.get_indexer(ids)
    if (absent := rows < 0).any():
        raise ValueError(f"static_df has no row for series {str(ids[absent.argmax()])!r}{_others(absent)}.")
    static = {}
    for name in schema.static:
        values = _numbers(schema, static_df[name])
        if (bad := ~np.isfinite(values)).any():
            found = _describe(static_df[name].iloc[bad.argmax()])
            raise ValueError(f"static_df has {found} in {name!r} for series {str(given[bad.argmax()])!r}.")
        if schema.static_scaler and name not in schema.categories:
            values = SeriesScaler(schema.static_scaler).fit_apply(values, np.array([0, len(values)]))
        static[name] = values[rows]
    return static


def _describe(value: Any) -> str:
    return "a missing value (NaN)" if pd.isna(value) else repr(str(value))


def _others(faults: np.ndarray) -> str:
    return f" (and {faults.sum() - 1:,} more)" if faults.sum() > 1 else ""
