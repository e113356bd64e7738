"""Reversible instance normalisation (Kim et al., 2022)."""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
from flax import nnx

from chronax.layers.norms import moments

EPSILON = 1e-5


class Statistics(NamedTuple):
    """Where each window and series lies and how far it spreads, both `[B, 1, N]`."""

    level: jax.Array
    spread: jax.Array

    def remove(self, x: jax.Array) -> jax.Array:
        return (x - self.level) / self.spread

    def restore(self, x: jax.Array) -> jax.Array:
        return x * self.spread + self.level


def window_statistics(x: jax.Array) -> Statistics:
    """The mean and sqrt(variance + 1e-5) over the steps of `[B, L, N]`. Only the spread carries a gradient."""
    mean, variance = moments(x, 1)
    return Statistics(jax.lax.stop_gradient(mean), jnp.sqrt(variance + EPSILON))


class RevIN(nnx.Module):
    """(x - level) / spread · weight + bias on the way into a model, and the inverse on the way out.

    `revin.around(network, y)` does both. The layer keeps nothing between its two calls, so the caller holds the
    statistics.

    `shape` is that of the weight and bias, with the series last. The inverse divides by weight + `guard`.
    """

    def __init__(
        self, shape: int | tuple[int, ...], *, affine: bool, subtract_last: bool = False, guard: float = 0.0
    ) -> None:
        self.affine = affine
        self.subtract_last = subtract_last
        self.guard = guard
        if affine:
            self.affine_weight = nnx.Param(jnp.ones(shape, jnp.float32))
            self.affine_bias = nnx.Param(jnp.zeros(shape, jnp.float32))

    def statistics(self, x: jax.Array) -> Statistics:
        """Of `[B, L, N]`. The level is the mean, or the last step; only the last step carries a gradient."""
        mean, spread = window_statistics(jax.lax.stop_gradient(x))
        return Statistics(x[:, -1:] if self.subtract_last else mean, spread)

    def around(self, network: Callable[[jax.Array], jax.Array], y: jax.Array) -> jax.Array:
        """`network` of the normalised `y`, in the units of `y`."""
        statistics = self.statistics(y)
        return self(network(self(y, statistics)), statistics, inverse=True)

    def __call__(self, x: jax.Array, statistics: Statistics, *, inverse: bool = False) -> jax.Array:
        """`[B, T, N]` to the same, for any T."""
        if inverse:
            if self.affine:
                x = (x - self.affine_bias[...]) / (self.affine_weight[...] + self.guard)
            return statistics.restore(x)
        x = statistics.remove(x)
        return x * self.affine_weight[...] + self.affine_bias[...] if self.affine else x
