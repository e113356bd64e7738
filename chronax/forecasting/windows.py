"""The windows of a panel, cut only when they are asked for."""

import dataclasses
from collections.abc import Mapping
from typing import Any

import numpy as np

from chronax.forecasting.panel import MASK, Panel, stack
from chronax.forecasting.settings import Settings


@dataclasses.dataclass(frozen=True)
class WindowSet:
    """W windows of N series each, where N is 1 if the model is univariate. Indexing it gives a `Batch`."""

    panel: Panel
    target: str
    settings: Settings
    series: np.ndarray  # [W, N]
    ends: np.ndarray  # [W, N]: the panel's row after the last of the history
    future: Mapping[str, np.ndarray] = dataclasses.field(default_factory=dict)  # [series, h], past the panel's end

    def __len__(self) -> int:
        return len(self.series)

    def __getitem__(self, index: slice | np.ndarray) -> Any:
        settings, series, ends = self.settings, self.series[index], self.ends[index]
        if series.ndim != 2:
            raise TypeError(f"Windows are taken with a slice or an array of indices, got {index!r}.")
        names = {"y": [self.target], "mask": [MASK], "futr": settings.futr.names, "hist": settings.hist.names}
        batch = {
            key: self.panel.cut(columns, series, ends, settings.history, settings.h)
            for key, columns in names.items()
            if columns
        }
        if self.future and "futr" in batch:
            batch["futr"][:, settings.history :] = stack(self.future, settings.futr.names, series).swapaxes(1, 2)
        if settings.stat.names:
            batch["stat"] = stack(self.panel.static, settings.stat.names, series)
        return batch | {"y": batch["y"][..., 0], "mask": batch["mask"][..., 0]}


def last_windows(panel: Panel, target: str, settings: Settings, future: Mapping[str, np.ndarray]) -> WindowSet:
    """The windows whose history ends where each series does."""
    series = _groups(panel, settings)
    return WindowSet(panel, target, settings, series, panel.bounds[series + 1], future)


def rolling_windows(panel: Panel, target: str, settings: Settings, step: int) -> WindowSet:
    """Every `step`-th window whose horizon is known, counted from the end. A short series gives one, padded."""
    groups = _groups(panel, settings)
    room = np.diff(panel.bounds)[groups].max(1) - settings.h
    counts = np.where(room > 0, np.maximum(room - settings.history, 0) // step + 1, 0)
    if not counts.any():
        raise ValueError(f"No series is longer than the horizon of {settings.h} steps, so there is no window.")
    series = groups.repeat(counts, axis=0)
    from_the_end = counts.cumsum().repeat(counts) - 1 - np.arange(len(series))
    ends = panel.bounds[series + 1] - settings.h - step * from_the_end[:, None]
    return WindowSet(panel, target, settings, series, ends)


def _groups(panel: Panel, settings: Settings) -> np.ndarray:
    """The series that share a window."""
    count = len(panel.ids)
    if settings.n_series not in (None, count):
        raise ValueError(f"The model was trained on {settings.n_series} series together, and the data has {count}.")
    return np.arange(count).reshape(-1, settings.n_series or 1)
