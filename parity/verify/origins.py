"""The rolling origins of a table: what each side is given at a cutoff, and what then happened."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

MASK = "available_mask"


@dataclass(frozen=True)
class Origin:
    """`frames` are the arguments of `predict`. `truth` has a row a forecast: series, time, cutoff, actual, scale."""

    frames: dict[str, pd.DataFrame | None]
    truth: pd.DataFrame


def checked_frames(
    forecaster: Any, df: pd.DataFrame, static_df: pd.DataFrame | None, most_series: int
) -> tuple[pd.DataFrame, pd.DataFrame | None]:
    """The columns that the models read, sorted, for at most `most_series` series. Every series is checked first."""
    schema = forecaster.schema
    if static_df is None and schema.static:
        if missing := [name for name in schema.static if name not in df]:
            raise ValueError(f"The model reads the static columns {missing}. Add them to the table, or use --static.")
        static_df = df[[schema.id_col, *schema.static]].drop_duplicates()
    for name in forecaster.models:
        ids = forecaster.windows(df, static_df, model=name, step=len(df)).panel.ids
    if not any(model.settings.n_series for model in forecaster.models.values()):
        ids = ids[spread(len(ids), most_series)]

    def keep(frame: pd.DataFrame, keys: list[str], names: list[str]) -> pd.DataFrame:
        frame = frame.loc[frame[schema.id_col].isin(ids), keys + names].sort_values(keys, ignore_index=True)
        return frame.astype({name: float for name in names if name not in schema.categories})

    df = keep(df, [schema.id_col, schema.time_col], [*schema.temporal, *([MASK] if MASK in df else [])])
    return df, keep(static_df, [schema.id_col], list(schema.static)) if schema.static else None


def origins(forecaster: Any, df: pd.DataFrame, static_df: pd.DataFrame | None, count: int, step: int) -> list[Origin]:
    """Up to `count` origins, `step` apart, oldest first. The last one's horizon ends with each series."""
    schema, models = forecaster.schema, forecaster.models.values()
    series, time = df[schema.id_col], df[schema.time_col]
    actual = df[schema.target_col].where(df[MASK] == 1) if MASK in df else df[schema.target_col]
    to_the_end = df.groupby(schema.id_col, observed=True).cumcount(ascending=False)
    needed = max(model.settings.n_series or 1 for model in models)
    history = max(model.settings.history for model in models)
    found = []
    for skipped in range(0, count * step, step):
        age = to_the_end - skipped - forecaster.h  # 0 at the cutoff
        cutoffs = time[age == 0].set_axis(series[age == 0])
        if len(cutoffs) < needed:
            break
        ahead = age.between(-forecaster.h, -1) & series.isin(cutoffs.index)
        scales = df[schema.target_col][age.between(0, history - 1)].abs().groupby(series, observed=True).max()
        truth = pd.DataFrame({"series": series[ahead], "time": time[ahead], "actual": actual[ahead]})
        truth = truth.join(cutoffs.rename("cutoff"), on="series").join(scales.rename("scale"), on="series")
        frames = {
            "df": df[age >= 0],
            "static_df": None if static_df is None else static_df[static_df[schema.id_col].isin(cutoffs.index)],
            "futr_df": df.loc[ahead, [schema.id_col, schema.time_col, *schema.futr]] if schema.futr else None,
        }
        found.append(Origin(frames, truth.reset_index(drop=True)))
    if not found:
        raise ValueError(f"The model forecasts its series together, so each needs more than {forecaster.h} rows.")
    return found[::-1]


def spread(total: int, most: int) -> np.ndarray:
    """At most `most` indices below `total`, evenly spaced."""
    return np.linspace(0, total - 1, min(total, most)).round().astype(int)
