"""A trained model over any number of windows and any horizon, through one compiled function."""

import dataclasses
import functools
from typing import Any

import jax
import numpy as np

from chronax.blocking import map_blocks
from chronax.forecasting import losses
from chronax.forecasting.panel import MASK
from chronax.forecasting.trained import TrainedModel
from chronax.forecasting.windows import WindowSet
from chronax.inference import Forward

BLOCKS = (1, 4, 16, 64)  # few, because each is compiled; the largest that the windows fill and the cache holds is used


def forecast(model: TrainedModel, windows: WindowSet, h: int, seed: int, level: float = 0.5) -> np.ndarray:
    """`[series, h, P]` from the last windows of a panel. Only a loss with implicit quantiles reads `level`.

    Beyond its own horizon, a model reads its forecasts as history: a recurrent one its means, a direct one its medians.
    """
    if model.recurrent or h == windows.h:
        return _run(model, dataclasses.replace(windows, h=h), seed, level)
    own, count = windows.h, len(windows.panel.ids)
    # Future columns are known up to h only. With them the last window steps back, so that it ends there.
    length = h if model.settings.futr.names else -(-h // own) * own
    fed = np.zeros((count, length), np.float32)
    future = {**windows.future, windows.target: fed, MASK: np.ones_like(fed)}
    parts = []
    for done in range(0, h, own):
        lead = min(done, length - own)
        values = _run(model, dataclasses.replace(windows, future=future, lead=lead), seed, level)[:, done - lead :]
        parts.append(values)
        if done + own < h:
            fed[:, done : done + own] = _median(model.loss, values, seed)
    return np.concatenate(parts, axis=1)[:, :h]


def _median(loss: losses.Loss, values: np.ndarray, seed: int) -> np.ndarray:
    if isinstance(loss, losses.Distribution):
        return loss.quantiles([0.5], values.astype(np.float64), seed)[0]
    if not isinstance(loss, losses.MQLoss):
        return values[..., 0]
    if 0.5 not in loss.quantiles:
        raise ValueError("To forecast beyond its horizon a model reads its own medians, and this one has none.")
    return values[..., loss.quantiles.index(0.5)]


def _run(model: TrainedModel, windows: WindowSet, seed: int, level: float) -> np.ndarray:
    """In eval mode. Every block gets the same draws, so a window's place does not matter.

    A network that mixes the windows of a batch gets exactly neuralforecast's batches, with no padding.
    """
    forward, settings = Forward(model), model.settings

    def batch(indices: np.ndarray) -> Any:
        return windows[indices] | {"level": np.full(len(indices), level, np.float32)}

    def run(indices: np.ndarray) -> jax.Array:
        return forward.whole(batch(indices), seed)

    if not forward.is_split and model.module.mixes_windows:
        calls = functools.partial(map_blocks, run, size=settings.windows_a_call, pad=False)
        outputs = map_blocks(calls, np.arange(len(windows)), settings.series_a_batch, pad=False)
    else:
        filled = max((size for size in BLOCKS if size <= len(windows)), default=BLOCKS[0])
        size = 1 if settings.n_series or filled == 1 else forward.block_size(batch(np.zeros(filled, int)))
        outputs = map_blocks(run, np.arange(len(windows)), size, threads=forward.threads)
    values = np.asarray(outputs).swapaxes(1, 2).reshape(-1, windows.h, outputs.shape[-1])
    if isinstance(model.loss, losses.Distribution) and (bad := ~model.loss.is_valid(values).all(1)).any():
        raise ValueError(
            f"For series {str(windows.panel.ids[bad.argmax()])!r} the model's outputs are not the parameters of a "
            f"{type(model.loss).__name__} distribution. A distribution of counts needs a history that is not negative, "
            "also after a local scaler."
        )
    return values
