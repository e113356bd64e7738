"""Windows on which neuralforecast's forecast depends on rounding.

Its scalers replace a deviation of exactly 0 by 1. The float32 mean of a constant history is often a rounding error
away from that constant, and then the deviation is that error, and the window's scale about a millionth.
"""

import warnings

import numpy as np

from chronax.forecasting.panel import MASK
from chronax.forecasting.scalers import KINDS
from chronax.forecasting.windows import WindowSet

_AT_ONCE = 4096


def warn_of_flat_windows(name: str, scaler_type: str, windows: WindowSet) -> None:
    if not KINDS[scaler_type].averages:
        return
    settings = windows.settings
    for column in dict.fromkeys([windows.target, *settings.futr.continuous, *settings.hist.continuous]):
        if len(series := _flat_series(windows, column)):
            more = f" (and {len(series) - 1:,} more)" if len(series) > 1 else ""
            warnings.warn(
                f"{name}: {column!r} is constant over the last window of series {str(windows.panel.ids[series[0]])!r}"
                f"{more}. neuralforecast's forecast then depends on float32 rounding, and may be far from this one, "
                "which is its float64 forecast.",
                stacklevel=4,
            )


def _flat_series(windows: WindowSet, column: str) -> np.ndarray:
    """Those whose history is a constant that float32 cannot add up exactly."""
    last = windows.panel.cut([column, MASK], windows.series, windows.ends, 2, 0)
    may_be = ((last[:, 0, :, 0] == last[:, 1, :, 0]) | (last[..., 1] == 0).any(1)).any(1)
    candidates, found = np.flatnonzero(may_be), [np.zeros(0, int)]
    for start in range(0, len(candidates), _AT_ONCE):
        rows = candidates[start : start + _AT_ONCE]
        values, mask = np.moveaxis(windows.cut([column, MASK], rows)[:, : windows.history], -1, 0)
        seen = mask == 1
        level = values.max(1, keepdims=True, where=seen, initial=np.finfo(np.float32).min)
        sums = level.astype(np.float64) * seen.cumsum(1)
        with np.errstate(over="ignore"):
            inexact = (sums != sums.astype(np.float32)).any(1)
        found.append(windows.series[rows][(values == level).all(1, where=seen) & inexact])
    return np.concatenate(found)
