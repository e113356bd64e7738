"""The windows of a panel, cut only when they are asked for."""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from chronax.forecasting.panel import MASK, WEIGHT, Panel
from chronax.forecasting.settings import Settings


@dataclasses.dataclass(frozen=True)
class WindowSet:
    """W windows of N series each, where N is 1 if the model is univariate. Indexing it gives a `Batch`."""

    panel: Panel
    target: str
    settings: Settings
    series: np.ndarray  # [W, N]
    ends: np.ndarray  # [W, N]: the panel's row after the last of the history
    history: int
    h: int
    future: Mapping[str, np.ndarray] = dataclasses.field(default_factory=dict)  # [series, steps] past the panel's end
    lead: int = 0  # how many steps of `future` are a part of the history

    def __len__(self) -> int:
        return len(self.series)

    def __getitem__(self, index: slice | np.ndarray) -> Any:
        settings, series = self.settings, self.series[index]
        if series.ndim != 2:
            raise TypeError(f"Windows are taken with a slice or an array of indices, got {index!r}.")
        names = {"y": [self.target], "mask": [MASK], "futr": settings.futr.names, "hist": settings.hist.names}
        batch = {key: self.cut(columns, index) for key, columns in names.items() if columns}
        if settings.stat.names:
            batch["stat"] = np.stack([self.panel.static[name][series] for name in settings.stat.names], -1)
        if WEIGHT in self.panel.columns:
            batch["weight"] = self.panel.cut([WEIGHT], series, self.ends[index], 0, self.h)[..., 0].mean(1)
        return batch | {"y": batch["y"][..., 0], "mask": batch["mask"][..., 0]}

    def cut(self, names: Sequence[str], index: slice | np.ndarray) -> np.ndarray:
        """`[windows, history + h, N, len(names)]`."""
        series = self.series[index]
        windows = self.panel.cut(names, series, self.ends[index] + self.lead, self.history, self.h)
        for column, name in enumerate(names):
            if name in self.future:
                known = self.future[name][series, max(self.lead - self.history, 0) : self.lead + self.h].mT
                windows[:, -known.shape[1] :, :, column] = known
        return windows


def last_windows(panel: Panel, target: str, settings: Settings, future: Mapping[str, np.ndarray]) -> WindowSet:
    """The windows whose history ends where each series does."""
    series = _groups(panel, settings)
    return WindowSet(panel, target, settings, series, panel.bounds[series + 1], settings.history, settings.h, future)


def training_windows(panel: Panel, target: str, settings: Settings, step: int | None = None) -> WindowSet:
    """The windows that neuralforecast trains on, in its order.

    The series end together. Windows begin every `step` rows from the start of the longest, or from a history before
    that if the start is padded. One is kept if enough of its history, and enough of its horizon, is available.
    """
    training, groups = settings.training, _groups(panel, settings)
    step, size = step or training.step, groups.shape[1]
    # A window is named by its `room`: the rows from the end of its history to the end of its series.
    first = panel.lengths.max() - (1 if training.start_padding else training.history)
    skipped = np.maximum(-((panel.lengths[groups].max(1) - 1 - first) // step), 0)  # before a shorter series starts
    most_room = first - skipped * step
    counts = np.maximum((most_room - max(training.h - settings.h, 1)) // step + 1, 0)
    series = groups.repeat(counts, axis=0)
    room = most_room.repeat(counts) - step * (np.arange(len(series)) - (counts.cumsum() - counts).repeat(counts))
    ends, before = panel.bounds[series + 1] - room[:, None], np.append(0, np.cumsum(panel.columns[MASK] == 1))

    def enough(start: int, stop: int, share: float) -> np.ndarray:
        low, high = (before[np.clip(ends + x, panel.bounds[series], panel.bounds[series + 1])] for x in (start, stop))
        return (high - low).sum(1) >= max(1, int((stop - start) * share * size))

    kept = enough(-training.history, 0, training.least_shares[0]) & enough(0, training.h, training.least_shares[1])
    if not kept.any():
        raise ValueError(
            f"There is no window to train on. One needs {1 if training.start_padding else training.history} rows of "
            f"history and a row after them, with enough of each where {MASK} is 1. The longest series has "
            f"{panel.lengths.max()} rows."
        )
    return WindowSet(panel, target, settings, series[kept], ends[kept], training.history, training.h)


def _groups(panel: Panel, settings: Settings) -> np.ndarray:
    """The series that share a window."""
    count = len(panel.ids)
    if settings.n_series not in (None, count):
        raise ValueError(f"The model was trained on {settings.n_series} series together, and the data has {count}.")
    return np.arange(count).reshape(-1, settings.n_series or 1)
