"""Splits a series into a trend and what is left."""

import jax
import jax.numpy as jnp
from flax import nnx


class MovingAverage(nnx.Module):
    """The mean of the `window` steps centred on each step of `[B, L, ...]`. Beyond the ends, the end values repeat."""

    def __init__(self, window: int) -> None:
        if window < 1 or window % 2 == 0:
            raise ValueError(f"A moving average's window must be odd and positive, to have a centre, got {window}.")
        self.window = window

    def __call__(self, x: jax.Array) -> jax.Array:
        reach, others = self.window // 2, x.ndim - 2
        padded = jnp.pad(x, ((0, 0), (reach, reach), *[(0, 0)] * others), mode="edge")
        window = (1, self.window, *[1] * others)
        return jax.lax.reduce_window(padded, 0.0, jax.lax.add, window, [1] * x.ndim, "VALID") / self.window


class SeriesDecomposition(nnx.Module):
    """`[B, L, ...]` -> (x - trend, trend), where the trend is a moving average over `window` steps."""

    def __init__(self, window: int) -> None:
        self.MovingAvg = MovingAverage(window)

    def __call__(self, x: jax.Array) -> tuple[jax.Array, jax.Array]:
        trend = self.MovingAvg(x)
        return x - trend, trend
