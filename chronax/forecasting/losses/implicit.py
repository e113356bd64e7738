"""Implicit quantiles (Gouttes et al., 2021): a small network turns one output into the quantile of any level."""

from collections.abc import Hashable
from typing import Any

import jax
import jax.numpy as jnp
from flax import nnx

from chronax.forecasting.losses.base import Loss, StepWeights, huber
from chronax.forecasting.losses.quantile import slope
from chronax.layers import Linear
from chronax.layers.activation_layers import PReLU


class LevelEmbedding(nnx.Module):
    """An MLP of cos(π · n · level) for n below `size`: `[..., 1]` -> `[..., 1]`."""

    def __init__(self, size: int, *, rngs: nnx.Rngs) -> None:
        self.size = size
        self.output_layer = nnx.Sequential(Linear(size, size, rngs=rngs), PReLU(), Linear(size, 1, rngs=rngs))

    def __call__(self, level: jax.Array) -> jax.Array:
        return self.output_layer(jnp.cos(level * jnp.arange(self.size, dtype=level.dtype) * jnp.pi))


class IQLoss(Loss):
    """The pinball loss of a level that is drawn anew for each value, from Beta(`concentration1`, `concentration0`).

    It has weights of its own, which are trained with the model's and are needed to forecast.
    """

    def __init__(
        self,
        cos_embedding_dim: int = 64,
        concentration0: float = 1.0,
        concentration1: float = 1.0,
        *,
        horizon_weight: StepWeights = None,
        rngs: nnx.Rngs,
    ) -> None:
        super().__init__(horizon_weight=horizon_weight)
        self.concentration0, self.concentration1 = concentration0, concentration1
        self.quantile_layer = LevelEmbedding(cos_embedding_dim, rngs=rngs)
        self.output_layer = nnx.Sequential(Linear(1, 1, rngs=rngs), PReLU())
        self.level_keys = rngs["levels"].fork()

    @property
    def meaning(self) -> Hashable:
        return "implicit quantiles", self.quantile_layer.size

    def at(self, output: jax.Array, level: jax.Array) -> jax.Array:
        """The quantile of `level`, from the model's `output`. Both are `[..., 1]`."""
        return self.output_layer(output * (1 + self.quantile_layer(level)))

    def draw_levels(self, like: jax.Array) -> jax.Array:
        return jax.random.beta(self.level_keys(), self.concentration1, self.concentration0, like.shape, like.dtype)

    def each(self, y: jax.Array, forecast: jax.Array) -> jax.Array:
        """`forecast` is the model's output, before `at`."""
        levels = self.draw_levels(forecast)
        error = y - self.at(forecast, levels)[..., 0]
        return self.cost(error, slope(error, levels[..., 0]))

    def cost(self, error: jax.Array, slopes: jax.Array) -> jax.Array:
        return slopes * error


class HuberIQLoss(IQLoss):
    """`IQLoss` with |slope| · huber(e) in place of the pinball loss."""

    def __init__(self, *arguments: Any, delta: float = 1.0, **options: Any) -> None:
        super().__init__(*arguments, **options)
        self.delta = delta

    def cost(self, error: jax.Array, slopes: jax.Array) -> jax.Array:
        return jnp.abs(slopes) * huber(error, self.delta)
