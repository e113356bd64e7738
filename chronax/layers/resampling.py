"""Shortens a series by pooling, or lengthens it by interpolation."""

import functools
from collections.abc import Iterable

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx
from jax.typing import DTypeLike


def first_max(arrays: Iterable[jax.Array]) -> jax.Array:
    """The elementwise largest, where NaN beats all.

    As in torch, the first of equal values takes the whole gradient. `jnp.max` would share it out.
    """
    return functools.reduce(lambda best, value: jnp.where((value > best) | jnp.isnan(value), value, best), arrays)


def _groups(x: jax.Array, size: int, fill: float) -> jax.Array:
    """`[B, L, C]` -> `[B, ceil(L / size), size, C]`."""
    padded = jnp.pad(x, [(0, 0), (0, -x.shape[1] % size), (0, 0)], constant_values=fill)
    return padded.reshape(len(x), -1, size, x.shape[2])


class GroupMax(nnx.Module):
    """The largest of each `size` steps of `[B, L, C]`. The last group may be short."""

    def __init__(self, size: int) -> None:
        self.size = size

    def __call__(self, x: jax.Array) -> jax.Array:
        return first_max(jnp.unstack(_groups(x, self.size, -np.inf), axis=2))


class GroupMean(nnx.Module):
    """The mean of each `size` steps of `[B, L, C]`. The last group may be short."""

    def __init__(self, size: int) -> None:
        self.size = size

    def __call__(self, x: jax.Array) -> jax.Array:
        counts = np.bincount(np.arange(x.shape[1]) // self.size)
        return _groups(x, self.size, 0).sum(2) / counts[:, None].astype(x.dtype)


# Each function below gives the weights `[knots, steps]` of `torch.nn.functional.interpolate`.


def nearest_weights(knots: int, steps: int, rounding: DTypeLike = np.float64) -> np.ndarray:
    """Step t takes knot floor(t · knots / steps).

    torch rounds knots / steps to the data's dtype, here `rounding`. In float32 that can put a step that starts a
    knot's stretch into the one before. In float64 it cannot, because the product is rounded to float32 again.
    """
    ratio = np.asarray(knots / steps, rounding)
    return np.eye(knots)[:, (np.arange(steps, dtype=rounding) * ratio).astype(np.float32).astype(int)]


def linear_weights(knots: int, steps: int) -> np.ndarray:
    """Straight lines between knots."""
    distance, taps = _taps(knots, steps)
    return taps @ np.maximum(1 - distance, 0)


def cubic_weights(knots: int, steps: int) -> np.ndarray:
    """Keys' cubic convolution with a = -3/4."""
    a = -0.75
    d, taps = _taps(knots, steps)
    return taps @ np.select([d <= 1, d < 2], [(a + 2) * d**3 - (a + 3) * d**2 + 1, a * (d - 1) * (d - 2) ** 2])


def _taps(knots: int, steps: int) -> tuple[np.ndarray, np.ndarray]:
    """The distance `[taps, steps]` from each tap to each step, and the knot that each tap reads, as `[knots, taps]`.

    Knots and steps lie at the centres of equal cells of one interval. Two taps beyond each end repeat the end knot.
    """
    taps = np.arange(-2, knots + 2)
    position = (np.arange(steps) + 0.5) * knots / steps - 0.5
    return np.abs(position - taps[:, None]), np.eye(knots)[:, taps.clip(0, knots - 1)]
