"""Per-series scalers, neuralforecast's `local_scaler_type`: fitted on the whole of each series, by coreforecast."""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np
from coreforecast import scalers
from coreforecast.grouped_array import GroupedArray

KINDS: dict[str, Callable[[], Any]] = {
    "standard": scalers.LocalStandardScaler,
    "robust": functools.partial(scalers.LocalRobustScaler, "mad"),
    "robust-iqr": functools.partial(scalers.LocalRobustScaler, "iqr"),
    "minmax": scalers.LocalMinMaxScaler,
    "boxcox": functools.partial(scalers.LocalBoxCoxScaler, "loglik", lower=0.0),
}


class SeriesScaler:
    """One column's statistics, a row a series."""

    def __init__(self, kind: str, statistics: np.ndarray | None = None) -> None:
        self.scaler = KINDS[kind]()
        self.scaler.stats_ = statistics

    def fit_apply(self, values: np.ndarray, bounds: np.ndarray) -> np.ndarray:
        """Fits to `values`, of which series i has `bounds[i]:bounds[i + 1]`, and scales them."""
        return self.scaler.fit_transform(_grouped(values, bounds))

    def apply(self, values: np.ndarray) -> np.ndarray:
        """Scales `[N, ...]`."""
        return self.scaler.transform(_rows(values)).reshape(values.shape)

    def invert(self, values: np.ndarray) -> np.ndarray:
        """Takes `[N, ...]` back to the data's units."""
        return self.scaler.inverse_transform(_rows(values)).reshape(values.shape)


def _grouped(values: np.ndarray, bounds: np.ndarray) -> Any:
    return GroupedArray(np.array(values, np.float32).ravel(), bounds.astype(np.int32))


def _rows(values: np.ndarray) -> Any:
    return _grouped(values, np.arange(len(values) + 1) * values[0].size)
