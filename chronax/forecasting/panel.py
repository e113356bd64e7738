"""Many series in flat arrays, and the windows cut from them."""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

MASK = "available_mask"


@dataclasses.dataclass(frozen=True)
class Panel:
    """N series, sorted by id and then by time. Series i has the rows `bounds[i]:bounds[i + 1]`."""

    ids: pd.Index  # [N]
    bounds: np.ndarray  # [N + 1]
    times: pd.Index  # [rows]
    columns: Mapping[str, np.ndarray]  # float32 [rows], with the target and `MASK`
    static: Mapping[str, np.ndarray] = dataclasses.field(default_factory=dict)  # float32 [N]
    scalers: Mapping[str, Any] = dataclasses.field(default_factory=dict)  # those that were applied to `columns`

    def where(self, row: int) -> str:
        """A row, in words."""
        return place(self.ids[np.searchsorted(self.bounds, row, side="right") - 1], self.times[row])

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


def place(series: Any, time: Any) -> str:
    return f"series {str(series)!r} at {time}"


def stack(columns: Mapping[str, np.ndarray], names: Sequence[str], series: np.ndarray) -> np.ndarray:
    """The values of `series` in each named column, which is `[N, ...]`, joined on a new last axis."""
    return np.stack([columns[name][series] for name in names], -1)
