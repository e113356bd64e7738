"""Losses of a single forecast. In the formulas, e = y - forecast."""

import jax
import jax.numpy as jnp

from chronax.forecasting.losses.base import Loss, StepWeights, huber, magnitude, ratio, weighted_mean
from chronax.layers.options import at_least


class MAE(Loss):
    """|e|"""

    def each(self, y: jax.Array, forecast: jax.Array) -> jax.Array:
        return magnitude(y - forecast[..., 0])


class MSE(Loss):
    """e²"""

    def each(self, y: jax.Array, forecast: jax.Array) -> jax.Array:
        return jnp.square(y - forecast[..., 0])


class RMSE(MSE):
    """The root of the batch's `MSE`."""

    def total(self, y: jax.Array, forecast: jax.Array, weights: jax.Array, history: jax.Array | None) -> jax.Array:
        return jnp.sqrt(super().total(y, forecast, weights, history))


class MAPE(MAE):
    """|e| / |y|, and 0 where y is 0."""

    def each(self, y: jax.Array, forecast: jax.Array) -> jax.Array:
        return ratio(super().each(y, forecast), magnitude(y))


class SMAPE(MAE):
    """2 |e| / (|y| + |forecast|), and 0 where both are 0."""

    def each(self, y: jax.Array, forecast: jax.Array) -> jax.Array:
        return 2 * ratio(super().each(y, forecast), magnitude(y) + magnitude(forecast[..., 0]))


class MASE(MAE):
    """|e|, over the mean change across `seasonality` steps of that window's history.

    neuralforecast divides each window's error by the change in every window of the batch, and adds the results up.
    """

    def __init__(self, seasonality: int, *, horizon_weight: StepWeights = None) -> None:
        super().__init__(horizon_weight=horizon_weight)
        at_least(1, seasonality=seasonality)
        self.seasonality = seasonality

    def total(self, y: jax.Array, forecast: jax.Array, weights: jax.Array, history: jax.Array | None) -> jax.Array:
        lag = self.seasonality
        if history is None or history.shape[1] <= lag:
            raise ValueError(f"MASE needs a history of more than seasonality={lag} steps.")
        change = magnitude(history[:, lag:] - history[:, :-lag]).mean(1, keepdims=True)
        return weighted_mean(ratio(self.each(y, forecast), change), weights)


class FreDF(MSE):
    """(1 - alpha) · MSE + alpha · the mean magnitude of the spectrum of e. The spectrum knows no mask or weight."""

    def __init__(self, alpha: float = 0.5, *, horizon_weight: StepWeights = None) -> None:
        super().__init__(horizon_weight=horizon_weight)
        self.alpha = alpha

    def total(self, y: jax.Array, forecast: jax.Array, weights: jax.Array, history: jax.Array | None) -> jax.Array:
        spectrum = jnp.abs(jnp.fft.rfft(y - forecast[..., 0], axis=1))
        return (1 - self.alpha) * super().total(y, forecast, weights, history) + self.alpha * spectrum.mean()


class HuberLoss(Loss):
    """e² / 2 up to |e| = `delta`, and a straight line beyond."""

    def __init__(self, delta: float = 1.0, *, horizon_weight: StepWeights = None) -> None:
        super().__init__(horizon_weight=horizon_weight)
        self.delta = delta

    def each(self, y: jax.Array, forecast: jax.Array) -> jax.Array:
        return huber(y - forecast[..., 0], self.delta)


class TukeyLoss(Loss):
    """Tukey's biweight: c² / 6 · (1 - (1 - (e / c)²)³) up to |e| = c, and c² / 6 beyond.

    With `normalize`, e is first divided by 0.01 + the deviation of its window's targets. neuralforecast leaves out the
    "1 -", so that its loss is largest for a perfect forecast, and takes the deviation across series and not steps.
    """

    def __init__(self, c: float = 4.685, *, normalize: bool = True, horizon_weight: StepWeights = None) -> None:
        super().__init__(horizon_weight=horizon_weight)
        self.c, self.normalize = c, normalize

    def total(self, y: jax.Array, forecast: jax.Array, weights: jax.Array, history: jax.Array | None) -> jax.Array:
        error = (y - forecast[..., 0]) / self.c
        if self.normalize:
            seen = (weights > 0).astype(y.dtype)
            shares, known = ratio(seen, seen.sum(1, keepdims=True)), jax.lax.stop_gradient(y)
            centred = known - (shares * known).sum(1, keepdims=True)
            error /= jnp.sqrt((shares * jnp.square(centred)).sum(1, keepdims=True)) + 0.01
        near = jnp.minimum(jnp.square(error), 1)
        return self.c**2 / 6 * weighted_mean(near * (3 - near * (3 - near)), weights)
