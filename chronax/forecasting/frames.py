"""Users' frames as panels. utilsforecast orders and encodes them, as it does for neuralforecast.

The rows of a series are its steps, whatever time lies between them. Nothing here loops over series.
"""

import warnings
from collections.abc import Callable

import numpy as np
import pandas as pd
import utilsforecast.processing as ufp

from chronax.forecasting.panel import MASK, WEIGHT, Panel
from chronax.forecasting.schema import Schema
from chronax.forecasting.tables import Frame, describe, others, place, polars_types, select

_STEPS_TRIED = 100  # to see whether a frame has the model's frequency


def read_panel(schema: Schema, df: Frame, static_df: Frame | None, *, reach: int | None) -> Panel:
    """Sorted, checked and encoded. Only the last `reach` rows of a series will be read, or all, to train, if `None`."""
    keys = [schema.id_col, schema.time_col]
    table = select(df, "df", [*keys, *schema.temporal], [MASK, WEIGHT] if reach is None else [MASK])
    ids, codes, times = _keys(schema, table, "df")
    bounds = np.append(0, np.bincount(codes).cumsum())
    numbered = pd.DataFrame({"series": codes, "tick": _ticks(times)}, copy=False)
    order = ufp.maybe_compute_sort_indices(numbered, "series", "tick")
    in_order = slice(None) if order is None else order
    times = times[in_order]
    columns = {name: _numbers(schema, table[name])[in_order] for name in table.columns if name not in keys}
    columns.setdefault(MASK, np.ones(len(table), np.float32))
    panel = Panel(
        ids,
        bounds,
        times[bounds[1:] - 1],
        columns,
        _read_static(schema, static_df, ids),
        codes={name: kind for name, kind in table.dtypes.items() if isinstance(kind, pd.CategoricalDtype)},
        polars_types=polars_types({name: df[name] for name in keys}),
    )
    _check_times(schema, panel, times)
    _check_values(schema, panel, reach, lambda name, row: (table[name].iloc[in_order].iloc[row], times[row]))
    return panel


def read_future(schema: Schema, futr_df: Frame | None, panel: Panel, times: pd.Index) -> dict[str, np.ndarray]:
    """The future columns at `times`, encoded and scaled as the panel's are, each `[N, h]`. Other rows are not used."""
    if not schema.futr:
        return {}
    if futr_df is None:
        raise ValueError(f"The model reads the future values of {list(schema.futr)}. Pass them as futr_df.")
    table = select(futr_df, "futr_df", [schema.id_col, schema.time_col, *schema.futr])
    ids, codes, given_times = _keys(schema, table, "futr_df")
    if len({getattr(each, "tz", None) is None for each in (times, given_times)}) > 1:
        raise ValueError(f"The times of the series are {times.dtype}, and those of futr_df are {given_times.dtype}.")
    series = np.arange(len(panel.ids)).repeat(len(times) // len(panel.ids))
    given = pd.MultiIndex.from_arrays([codes, given_times])
    if not given.is_unique:
        row = given.duplicated().argmax()
        raise ValueError(f"futr_df has more than one row for {place(ids[codes[row]], given_times[row])}.")
    rows = given.get_indexer(pd.MultiIndex.from_arrays([ids.get_indexer(panel.ids)[series], times]))
    future = {}
    for name in schema.futr:
        values = np.where(rows < 0, np.nan, _numbers(schema, _coded_alike(schema, panel, table[name]))[rows])
        if (bad := ~np.isfinite(values)).any():
            row = bad.argmax()
            fault = "has no row" if rows[row] < 0 else f"has {describe(table[name].iloc[rows[row]])} in {name!r}"
            rule = " It must be one of the categories that df has." if name in panel.codes and rows[row] >= 0 else ""
            raise ValueError(f"futr_df {fault} for {place(panel.ids[series[row]], times[row])}{others(bad)}.{rule}")
        values = (np.ones_like(values) if name == MASK else values).reshape(len(panel.ids), -1)
        future[name] = panel.scalers[name].apply(values) if name in panel.scalers else values
    return future


def _keys(schema: Schema, table: pd.DataFrame, label: str) -> tuple[pd.Index, np.ndarray, pd.Index]:
    """The sorted ids, each row's place among them, and its time. Numbers are far quicker to sort than text."""
    codes, ids = table[schema.id_col].factorize(sort=True)
    times, counted = pd.Index(table[schema.time_col]), schema.freq.counted
    if not (pd.api.types.is_integer_dtype(times) if counted else pd.api.types.is_datetime64_any_dtype(times)):
        wanted = "integers" if counted else "timestamps (see pandas.to_datetime)"
        raise ValueError(f"The model needs {wanted} in {schema.time_col!r}, and {label} has {times.dtype}.")
    if (blank := (codes < 0) | times.isna()).any():
        row = blank.argmax()
        raise ValueError(
            f"{label} has a row with no id or no time: {place(table[schema.id_col].iloc[row], times[row])}."
        )
    return ids, codes, times


def _ticks(times: pd.Index) -> np.ndarray:
    return times.to_numpy(np.int64) if pd.api.types.is_integer_dtype(times) else pd.DatetimeIndex(times).asi8


def _numbers(schema: Schema, column: pd.Series) -> np.ndarray:
    """float32, with NaN for what is missing or is not a number.

    A column that the models embed has its values' codes, and 0 for one that was not seen in training. Any other of
    pandas' type `category` has pandas' codes.
    """
    if column.name in schema.categories:
        codes, values = column.factorize()
        known = schema.categories[column.name]
        return np.array([*(known.get(value, 0) for value in values), np.nan], np.float32)[codes]
    if isinstance(column.dtype, pd.CategoricalDtype):
        return np.where(column.isna(), np.nan, ufp.to_numpy(column.to_frame())[:, 0]).astype(np.float32)
    with np.errstate(over="ignore"):
        return pd.to_numeric(column, errors="coerce").to_numpy(np.float32, na_value=np.nan)


def _coded_alike(schema: Schema, panel: Panel, column: pd.Series) -> pd.Series:
    """A future column with the categories that its past has, so that one value has one code."""
    if column.name in schema.categories or (kind := panel.codes.get(column.name)) is None:
        return column
    codes = kind.categories.get_indexer(column.astype(object))
    return pd.Series(pd.Categorical.from_codes(codes, dtype=kind), name=column.name)


def _check_times(schema: Schema, panel: Panel, times: pd.Index) -> None:
    is_step = np.ones(len(times) - 1, bool)  # from a row to the next
    is_step[panel.bounds[1:-1] - 1] = False
    ticks = _ticks(times)
    if (twice := is_step & (ticks[1:] == ticks[:-1])).any():
        where = place(panel.series_of(int(twice.argmax())), times[twice.argmax()])
        raise ValueError(f"There is a duplicate timestamp: more than one row for {where}{others(twice)}.")
    rows = np.flatnonzero(is_step[:_STEPS_TRIED])
    if len(rows) > 1 and not (schema.freq.following(times[rows], 1) == times[rows + 1]).any():
        warnings.warn(
            f"The rows of df are not one step apart at the model's frequency, {schema.freq.name}: after "
            f"{times[rows[0]]} comes {times[rows[0] + 1]}. They are read as steps all the same.",
            stacklevel=5,
        )


def _check_values(
    schema: Schema, panel: Panel, reach: int | None, cell: Callable[[str, int], tuple[object, object]]
) -> None:
    """`cell(name, row)` is what the user's frame has there, and its time. It may fill in missing categories."""
    mask = panel.columns[MASK]
    for name in sorted(panel.columns, key=lambda name: name != MASK):
        values, rule = panel.columns[name], f"a finite number, even where {MASK} is 0"
        bad = ~np.isfinite(values)
        if name == MASK:
            bad, rule = (mask != 0) & (mask != 1), "0 or 1"
        elif name == WEIGHT:
            bad, rule = bad | (values < 0), "a number of 0 or more"
        elif bad.any() and (name in schema.categories or name in panel.codes):
            values[bad & (mask == 0)] = 0 if name in schema.categories else -1
            bad &= mask == 1
        elif bad.any() and reach is not None:
            bad &= (mask == 1) | (panel.to_the_end() <= reach) | _seen_by_scaler(schema, panel, values)
        if bad.any():
            value, time = cell(name, int(bad.argmax()))
            where = place(panel.series_of(int(bad.argmax())), time)
            raise ValueError(f"Column {name!r} has {describe(value)} for {where}{others(bad)}. The model needs {rule}.")


def _seen_by_scaler(schema: Schema, panel: Panel, values: np.ndarray) -> np.ndarray | bool:
    """A local scaler is fitted on every row but the missing ones at the start of a series."""
    if schema.scaling.kind is None:
        return False
    present = np.append(0, np.cumsum(~np.isnan(values)))
    return present[1:] > present[panel.bounds[:-1]].repeat(panel.lengths)


def _read_static(schema: Schema, static_df: Frame | None, ids: pd.Index) -> dict[str, np.ndarray]:
    if not schema.static:
        return {}
    if static_df is None:
        raise ValueError(f"The model reads the static columns {list(schema.static)}. Pass them as static_df.")
    table: pd.DataFrame = ufp.sort(select(static_df, "static_df", [schema.id_col, *schema.static]), schema.id_col)
    given = pd.Index(table[schema.id_col])
    if not given.is_unique:
        raise ValueError(f"static_df has more than one row for series {str(given[given.duplicated()][0])!r}.")
    rows = given.get_indexer(ids)
    if (absent := rows < 0).any():
        raise ValueError(f"static_df has no row for series {str(ids[absent.argmax()])!r}{others(absent)}.")
    static = {}
    for name in schema.static:
        values = _numbers(schema, table[name])
        if (bad := ~np.isfinite(values)).any():
            found = describe(table[name].iloc[bad.argmax()])
            raise ValueError(f"static_df has {found} in {name!r} for series {str(given[bad.argmax()])!r}.")
        static[name] = (values if name in schema.categories else schema.scaling.of_static(name, values))[rows]
    return static
