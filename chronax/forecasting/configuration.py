"""What a saved folder says about the data: its columns, its conformal scores and the series it was fitted on."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from chronax.forecasting import series_scalers
from chronax.forecasting.columns import Conformal
from chronax.forecasting.frames import Schema
from chronax.forecasting.panel import Panel
from chronax.forecasting.settings import Settings
from chronax.layers.options import choose

KNOWN = """
    h freq _fitted local_scaler_type local_static_scaler_type scalers_ static_scalers_ categorical_vocab_ id_col
    time_col target_col prediction_intervals _cs_df uids last_dates ds alias_to_model
"""
CONFORMAL_METHODS = dict.fromkeys(["conformal_distribution", "conformal_error"])


def read_schema(saved: Mapping[str, Any], models: Sequence[Settings]) -> Schema:
    if unknown := sorted(set(saved) - set(KNOWN.split())):
        raise ValueError(f"chronax cannot honour {unknown}.")
    if not saved["_fitted"]:
        raise ValueError("its models were never fitted.")
    if horizons := {settings.h for settings in models} - {saved["h"]}:
        raise ValueError(f"its horizon is h={saved['h']}, but a model in the folder has h={min(horizons)}.")
    for option in ("local_scaler_type", "local_static_scaler_type"):
        if saved[option] is not None:
            choose(option, saved[option], series_scalers.KINDS)

    def columns(kind: str) -> tuple[str, ...]:
        return tuple(dict.fromkeys(name for settings in models for name in getattr(settings, kind).names))

    return Schema(
        id_col=saved["id_col"],
        time_col=saved["time_col"],
        target_col=saved["target_col"],
        freq=_frequency(saved["freq"]),
        futr=columns("futr"),
        hist=columns("hist"),
        static=columns("stat"),
        categories=saved["categorical_vocab_"],
        scaler=saved["local_scaler_type"],
        static_scaler=saved["local_static_scaler_type"],
    )


def read_conformal(saved: Mapping[str, Any]) -> Conformal | None:
    if (intervals := saved["prediction_intervals"]) is None:
        return None
    choose("the method of prediction_intervals", intervals["method"], CONFORMAL_METHODS)
    return Conformal(intervals["method"], intervals["n_windows"], saved["_cs_df"].set_index(saved["id_col"]))


def stored_panel(saved: Mapping[str, Any], dataset: Mapping[str, Any] | None) -> Panel | None:
    """The series of the fit, which are stored encoded and scaled. A fit on many files stores only their names."""
    if dataset is None or "temporal" not in dataset:
        return None
    columns = dict(zip(dataset["temporal_cols"], np.ascontiguousarray(dataset["temporal"].T), strict=True))
    static = {} if dataset["static"] is None else dict(zip(dataset["static_cols"], dataset["static"].T, strict=True))
    scalers = {name: series_scalers.SeriesScaler(s["type"], s["stats_"]) for name, s in saved["scalers_"].items()}
    return Panel(pd.Index(saved["uids"]), dataset["indptr"], pd.Index(saved["ds"]), columns, static, scalers)


def _frequency(freq: int | str) -> int | pd.DateOffset:
    try:
        return freq if isinstance(freq, int) else pd.tseries.frequencies.to_offset(freq)
    except ValueError as error:
        raise ValueError(
            f"chronax cannot honour freq={freq!r}, which this pandas does not know. If it is a polars or an old pandas "
            "name, write the present one in its place, such as 'MS', 'ME' or 'h'."
        ) from error
