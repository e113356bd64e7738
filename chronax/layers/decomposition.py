"""Splits a series into a trend and what is left."""

import jax
import jax.numpy as jnp
from flax import nnx


class MovingAverage(nnx.Module):
    """The mean of the `window` steps centred on each step of `[B, L, ...]`. Beyond the ends, the end values repeat.

    It is a product with a banded matrix, because XLA differentiates a pooling slowly on a CPU.
    """

    def __init__(self, window: int) -> None:
        if window < 1 or window % 2 == 0:
            raise ValueError(f"A moving average's window must be odd and positive, to have a centre, got {window}.")
        self.window = window

    def __call__(self, x: jax.Array) -> jax.Array:
        reach, last = self.window // 2, x.shape[1] - 1
        centre, step = jnp.ogrid[: last + 1, : last + 1]
        # counts[centre, step] is how often the window holds the step. An end stands for every step beyond it too.
        start = jnp.where(step == 0, centre - reach, jnp.maximum(step, centre - reach))
        stop = jnp.where(step == last, centre + reach, jnp.minimum(step, centre + reach))
        counts = jnp.maximum(stop - start + 1, 0).astype(x.dtype)
        return jnp.einsum("bs...,cs->bc...", x, counts) / self.window


class SeriesDecomposition(nnx.Module):
    """`[B, L, ...]` -> (x - trend, trend), where the trend is a moving average over `window` steps."""

    def __init__(self, window: int) -> None:
        self.MovingAvg = MovingAverage(window)

    def __call__(self, x: jax.Array) -> tuple[jax.Array, jax.Array]:
        trend = self.MovingAvg(x)
        return x - trend, trend
