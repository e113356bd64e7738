"""Local scalers, neuralforecast's `local_scaler_type`: fitted on the whole of each series, by coreforecast."""

import dataclasses
import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
from coreforecast import scalers
from coreforecast.grouped_array import GroupedArray

from chronax.forecasting.panel import Panel

KINDS: dict[str, Callable[[], Any]] = {
    "standard": scalers.LocalStandardScaler,
    "robust": functools.partial(scalers.LocalRobustScaler, "mad"),
    "robust-iqr": functools.partial(scalers.LocalRobustScaler, "iqr"),
    "minmax": scalers.LocalMinMaxScaler,
    "boxcox": functools.partial(scalers.LocalBoxCoxScaler, "loglik", lower=0.0),
}


class SeriesScaler:
    """One column's statistics, a row a series. But for boxcox, they are a shift and a scale."""

    def __init__(self, kind: str, statistics: np.ndarray | None = None) -> None:
        self.is_affine = kind != "boxcox"
        self.scaler = KINDS[kind]()
        self.scaler.stats_ = None if statistics is None else np.ascontiguousarray(statistics, np.float32)

    def scale(self, values: np.ndarray, bounds: np.ndarray) -> np.ndarray:
        """Scales `values`, of which series i has `bounds[i]:bounds[i + 1]`. With no statistics yet, it fits them."""
        grouped = _grouped(values, bounds)
        return self.scaler.fit_transform(grouped) if self.scaler.stats_ is None else self.scaler.transform(grouped)

    def apply(self, values: np.ndarray) -> np.ndarray:
        """Scales `[N, ...]`."""
        return self.scaler.transform(_rows(values)).reshape(values.shape)

    def invert(self, values: np.ndarray) -> np.ndarray:
        """Takes `[N, ...]` back to the data's units."""
        return self.scaler.inverse_transform(_rows(values)).reshape(values.shape)

    def invert_spread(self, values: np.ndarray) -> np.ndarray:
        """The same for distances `[N, h]`, which a shift does not change."""
        return values * self.scaler.stats_[:, 1:]


@dataclasses.dataclass(frozen=True)
class LocalScaling:
    """A folder's local scalers. They are fitted on the frames that they are given, unless they have statistics.

    Attributes:
        statistics, static_statistics: a column's stored statistics, if they are to be used.
        ids: the series that the rows of `statistics` belong to, if the folder says.
    """

    kind: str | None = None
    static_kind: str | None = None
    statistics: Mapping[str, np.ndarray] = dataclasses.field(default_factory=dict)
    static_statistics: Mapping[str, np.ndarray] = dataclasses.field(default_factory=dict)
    ids: pd.Index | None = None

    def of_panel(self, panel: Panel, names: Sequence[str]) -> Panel:
        """`panel` with the columns `names` scaled."""
        if self.kind is None:
            return panel
        columns, fitted = dict(panel.columns), {}
        for name in names:
            if self.kind == "boxcox" and (negative := columns[name] < 0).any():
                series = panel.series_of(int(negative.argmax()))
                raise ValueError(f"boxcox needs values of 0 or more, and series {series!r} has others in {name!r}.")
            fitted[name] = SeriesScaler(self.kind, self._stored(name, panel.ids))
            columns[name] = fitted[name].scale(columns[name], panel.bounds)
        return dataclasses.replace(panel, columns=columns, scalers=fitted)

    def of_static(self, name: str, values: np.ndarray) -> np.ndarray:
        if self.static_kind is None:
            return values
        return SeriesScaler(self.static_kind, self.static_statistics.get(name)).scale(
            values, np.array([0, len(values)])
        )

    def _stored(self, name: str, ids: pd.Index) -> np.ndarray | None:
        if (stored := self.statistics.get(name)) is None:
            return None
        rule = "The release that saved the folder scales each series by the statistics of its fit"
        if self.ids is None:
            if len(stored) != len(ids):
                raise ValueError(f"{rule}, so df needs the {len(stored)} series of that fit. It has {len(ids)}.")
            return stored
        if (new := (rows := self.ids.get_indexer(ids)) < 0).any():
            raise ValueError(f"{rule}, and series {str(ids[new.argmax()])!r} was not in it.")
        return stored[rows]


def _grouped(values: np.ndarray, bounds: np.ndarray) -> Any:
    return GroupedArray(np.array(values, np.float32, order="C").ravel(), bounds.astype(np.int32))


def _rows(values: np.ndarray) -> Any:
    return _grouped(values, np.arange(len(values) + 1) * values[0].size)
