"""Losses of fixed quantiles. In the formulas, e = y - forecast, and q is a quantile's level, between 0 and 1."""

from collections.abc import Hashable, Sequence

import jax
import jax.numpy as jnp

from chronax.forecasting.losses.base import Loss, StepWeights, huber


def slope(error: jax.Array, level: jax.Array | float) -> jax.Array:
    """q where e is positive, and q - 1 where it is negative. The pinball loss is slope · e."""
    return jnp.where(error > 0, level, jnp.where(error < 0, level - 1, level - 0.5))


class QuantileLoss(Loss):
    """The pinball loss of the one level `q`."""

    def __init__(self, q: float, *, horizon_weight: StepWeights = None) -> None:
        super().__init__(horizon_weight=horizon_weight)
        self.q = q

    def each(self, y: jax.Array, forecast: jax.Array) -> jax.Array:
        error = y - forecast[..., 0]
        return slope(error, jnp.asarray(self.q, y.dtype)) * error


class HuberQLoss(QuantileLoss):
    """|slope| · huber(e)"""

    def __init__(self, q: float, delta: float = 1.0, *, horizon_weight: StepWeights = None) -> None:
        super().__init__(q, horizon_weight=horizon_weight)
        self.delta = delta

    def each(self, y: jax.Array, forecast: jax.Array) -> jax.Array:
        error = y - forecast[..., 0]
        return jnp.abs(slope(error, jnp.asarray(self.q, y.dtype))) * huber(error, self.delta)


class MQLoss(Loss):
    """The sum of the pinball losses of several levels, one an output.

    It is the sum and not the mean, as in neuralforecast, so that a learning rate carries over.
    """

    def __init__(self, quantiles: Sequence[float], *, horizon_weight: StepWeights = None) -> None:
        super().__init__(horizon_weight=horizon_weight)
        self.quantiles = tuple(map(float, quantiles))
        self.outputs = len(self.quantiles)

    @property
    def meaning(self) -> Hashable:
        return "quantiles", tuple(round(level, 6) for level in self.quantiles)

    def each(self, y: jax.Array, forecast: jax.Array) -> jax.Array:
        error = y[..., None] - forecast
        return self.shape(slope(error, jnp.asarray(self.quantiles, y.dtype)) * error).sum(-1)

    def shape(self, pinball: jax.Array) -> jax.Array:
        return pinball


class HuberMQLoss(MQLoss):
    """The sum of huber(pinball loss) over several levels."""

    def __init__(self, quantiles: Sequence[float], delta: float = 1.0, *, horizon_weight: StepWeights = None) -> None:
        super().__init__(quantiles, horizon_weight=horizon_weight)
        self.delta = delta

    def shape(self, pinball: jax.Array) -> jax.Array:
        return huber(pinball, self.delta)
