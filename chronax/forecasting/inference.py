"""A trained model over any number of windows, through one compiled function."""

import functools

import jax
import numpy as np

from chronax.blocking import map_blocks
from chronax.forecasting.trained import TrainedModel
from chronax.forecasting.windows import WindowSet
from chronax.inference import Forward

MOST_WINDOWS_A_BLOCK = 64


def forecast(model: TrainedModel, windows: WindowSet, seed: int) -> np.ndarray:
    """`[W · N, h, Q]`, in eval mode. Every block gets the same draws, so a window's place does not matter.

    A network that mixes the windows of a batch gets exactly neuralforecast's batches, with no padding.
    """
    forward, settings = Forward(model), model.settings

    def run(indices: np.ndarray) -> jax.Array:
        return forward.whole(windows[indices], seed)

    if model.module.mixes_windows:
        calls = functools.partial(map_blocks, run, size=settings.windows_a_call, pad=False)
        outputs = map_blocks(calls, np.arange(len(windows)), settings.series_a_batch, pad=False)
    else:
        size = 1 if settings.n_series else forward.block_size(windows[np.zeros(MOST_WINDOWS_A_BLOCK, int)])
        outputs = map_blocks(run, np.arange(len(windows)), size, threads=forward.threads)
    return np.asarray(outputs).swapaxes(1, 2).reshape(-1, settings.h, outputs.shape[-1])
