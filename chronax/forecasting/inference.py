"""A trained model over any number of windows, through one compiled function."""

import functools
from collections.abc import Callable
from typing import Any

import jax
import numpy as np
from flax import nnx

from chronax.blocking import block_size, map_blocks
from chronax.forecasting.trained import Batch, TrainedModel
from chronax.forecasting.windows import WindowSet


def forecast(model: TrainedModel, windows: WindowSet, seed: int) -> np.ndarray:
    """`[W · N, h, Q]`, in eval mode. Every block gets the same draws, so a window's place does not matter.

    A network that mixes the windows of a batch gets exactly neuralforecast's batches, with no padding.
    """
    graph, state = nnx.split(model)
    leaves, structure = jax.tree.flatten(state)
    compiled, key, settings = _compiled(graph, structure), jax.random.key(seed), model.settings

    def run(indices: np.ndarray) -> jax.Array:
        return compiled(leaves, key, windows[indices])

    if getattr(model.module, "mixes_windows", False):
        calls = functools.partial(map_blocks, run, size=settings.windows_a_call, pad=False)
        outputs = map_blocks(calls, np.arange(len(windows)), settings.series_a_batch, pad=False)
    else:
        size = 1 if settings.n_series else block_size(settings.history + settings.h)
        outputs = map_blocks(run, np.arange(len(windows)), size)
    return np.asarray(outputs).swapaxes(1, 2).reshape(-1, settings.h, outputs.shape[-1])


@functools.lru_cache(maxsize=64)
def _compiled(graph: nnx.GraphDef, structure: Any) -> Callable[..., jax.Array]:
    @jax.jit
    def forecast_block(leaves: list[jax.Array], key: jax.Array, batch: Batch) -> jax.Array:
        return nnx.merge(graph, jax.tree.unflatten(structure, leaves)).forecast(batch, key)

    return forecast_block
