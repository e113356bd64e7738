"""The rolling origins of a table: what both sides are given at a cutoff, and what then happened.

The frames are the user's rows, in their order and with their types, so that each side has to read them for itself.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import polars as pl

from parity.verify.tables import MASK


@dataclass(frozen=True)
class Origin:
    """`frames` are the arguments of `predict`. `truth` has a row a forecast, and its index is (series, time).

    Its columns are `cutoff`, `actual`, and the target's largest magnitude in the window (`scale`) and in the series
    (`size`).
    """

    frames: dict[str, Any]
    truth: pd.DataFrame


def some_series(forecaster: Any, df: pd.DataFrame, static_df: pd.DataFrame | None, most: int) -> pd.DataFrame:
    """The rows of at most `most` series, or of all if a model forecasts them together. Every series is checked."""
    ids = forecaster.read(df, static_df).ids
    if any(model.settings.n_series for model in forecaster.models.values()):
        return df
    return df[df[forecaster.schema.id_col].isin(ids[spread(len(ids), most)])]


def origins(
    forecaster: Any, df: pd.DataFrame, static_df: pd.DataFrame | None, count: int, step: int, *, as_polars: bool
) -> list[Origin]:
    """Up to `count` origins, `step` rows apart, oldest first. The last one's horizon ends with each series."""
    schema, h, models = forecaster.schema, forecaster.h, forecaster.models.values()
    keys = [schema.id_col, schema.time_col]
    ordered = df.sort_values(keys)
    series, time = ordered[schema.id_col], ordered[schema.time_col]
    actual = ordered[schema.target_col].astype(float)
    actual = actual.where(ordered[MASK] == 1) if MASK in df else actual
    sizes = actual.abs().groupby(series, observed=True).transform("max")
    by_time = actual.set_axis(pd.MultiIndex.from_arrays([series.astype(object), time]))
    to_the_end = ordered.groupby(schema.id_col, observed=True).cumcount(ascending=False)
    needed = max(model.settings.n_series or 1 for model in models)
    history = max(model.settings.history for model in models)
    found = []
    for skipped in range(0, min(count * step, len(df)), step):
        age = to_the_end - skipped - h  # 0 at the cutoff
        if (age == 0).sum() < needed:
            break
        ids, cutoffs = series[age == 0], pd.Index(time[age == 0])
        ahead = age.between(-h, -1) & series.isin(ids)
        # After a gap the next rows have later times than the forecast has. They stand in for its future columns.
        future = ordered.loc[ahead, [*keys, *schema.futr]].assign(**{keys[1]: schema.freq.following(cutoffs, h)})
        index = pd.MultiIndex.from_arrays([future[keys[0]].astype(object), future[keys[1]]], names=["series", "time"])
        scales = actual.abs().where(age.between(0, history - 1)).groupby(series, observed=True).transform("max")
        columns = {"actual": by_time.reindex(index), "scale": scales[ahead], "size": sizes[ahead]}
        truth = pd.DataFrame({name: values.to_numpy() for name, values in columns.items()}, index)
        frames = {
            "df": df[(age >= 0).reindex(df.index)],
            "static_df": None if static_df is None else static_df[static_df[schema.id_col].isin(ids)],
            "futr_df": future if schema.futr else None,
        }
        if as_polars:
            frames = {name: frame if frame is None else pl.from_pandas(frame) for name, frame in frames.items()}
        found.append(Origin(frames, truth.assign(cutoff=cutoffs.repeat(h))))
    if not found:
        which = f"each of its {needed} series" if needed > 1 else "a series"
        raise ValueError(f"To be forecast and then checked, the model needs {which} to have more than {h} rows.")
    return found[::-1]


def spread(total: int, most: int) -> np.ndarray:
    """At most `most` indices below `total`, evenly spaced."""
    return np.linspace(0, total - 1, min(total, most)).round().astype(int)
