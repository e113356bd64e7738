"""Many series in flat arrays, and the windows cut from them."""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from chronax.forecasting.tables import PolarsTypes

MASK, WEIGHT = "available_mask", "sample_weight"


@dataclasses.dataclass(frozen=True)
class Panel:
    """N series, sorted by id and then by time. Series i has the rows `bounds[i]:bounds[i + 1]`."""

    ids: pd.Index  # [N]
    bounds: np.ndarray  # [N + 1]
    last_times: pd.Index  # [N]
    columns: Mapping[str, np.ndarray]  # float32 [rows], with the target and `MASK`
    static: Mapping[str, np.ndarray] = dataclasses.field(default_factory=dict)  # float32 [N]
    scalers: Mapping[str, Any] = dataclasses.field(default_factory=dict)  # those that were applied to `columns`
    codes: Mapping[str, pd.CategoricalDtype] = dataclasses.field(default_factory=dict)  # of pandas' category columns
    polars_types: PolarsTypes = None

    @property
    def lengths(self) -> np.ndarray:
        return np.diff(self.bounds)

    def to_the_end(self) -> np.ndarray:
        """For each row, how many rows its series has from it on."""
        return self.bounds[1:].repeat(self.lengths) - np.arange(self.bounds[-1])

    def series_of(self, row: int) -> str:
        return str(self.ids[np.searchsorted(self.bounds, row, side="right") - 1])

    def without_last(self, count: int) -> "Panel":
        """Each series without its last `count` rows. `last_times` stays as it is."""
        kept = self.to_the_end() > count
        columns = {name: values[kept] for name, values in self.columns.items()}
        return dataclasses.replace(self, bounds=self.bounds - count * np.arange(len(self.bounds)), columns=columns)

    def cut(self, names: Sequence[str], series: np.ndarray, ends: np.ndarray, before: int, after: int) -> np.ndarray:
        """The rows `ends - before` to `ends + after` of `series`, with zeros where a series has none.

        `series` and `ends` are `[W, N]`, for W windows of N series. Returns `[W, before + after, N, len(names)]`.
        """
        rows = ends[:, None] + np.arange(-before, after)[:, None]
        inside = (rows >= self.bounds[series][:, None]) & (rows < self.bounds[series + 1][:, None])
        windows = np.empty((*rows.shape, len(names)), np.float32)
        for index, name in enumerate(names):
            windows[..., index] = np.where(inside, self.columns[name].take(rows, mode="clip"), 0)
        return windows
