"""What every loss shares: the weighted mean, and the reading of a model's output."""

from collections.abc import Hashable, Sequence

import jax
import jax.numpy as jnp
from flax import nnx

StepWeights = Sequence[float] | None


class Loss(nnx.Module):
    """The mean of `each(y, forecast)`, weighted by the mask and by `horizon_weight`, one weight a step."""

    outputs = 1
    order = "series"  # of the model's columns: all the outputs of a series, or all the series of a "parameter"

    def __init__(self, *, horizon_weight: StepWeights = None) -> None:
        self.horizon_weight = None if horizon_weight is None else tuple(map(float, horizon_weight))

    def __call__(
        self, y: jax.Array, forecast: jax.Array, mask: jax.Array | None = None, history: jax.Array | None = None
    ) -> jax.Array:
        """`mask` may hold any weights of 0 or more. Only `MASE` reads `history`, the target's past `[B, L, N]`."""
        if forecast.shape[:-1] != y.shape or forecast.shape[-1] != self.width:
            raise ValueError(
                f"A target of {y.shape} needs a forecast of {(*y.shape, self.width)}, got {forecast.shape}. "
                "Pass the model's output through `loss.read`."
            )
        weights = jnp.ones_like(y) if mask is None else mask
        if self.horizon_weight is not None:
            if len(self.horizon_weight) != y.shape[1]:
                raise ValueError(f"horizon_weight has {len(self.horizon_weight)} steps, the target {y.shape[1]}.")
            weights = weights * jnp.asarray(self.horizon_weight, y.dtype)[:, None]
        return self.total(y, forecast, weights, history)

    @property
    def width(self) -> int:
        """The values that a forecast has for each step and series."""
        return self.outputs

    @property
    def meaning(self) -> Hashable:
        """What the outputs stand for. Weights trained with one loss suit another that has the same meaning."""
        return "one value"

    def read(self, output: jax.Array) -> jax.Array:
        """`[B, h, N · Q]` -> `[B, h, N, Q]`."""
        if self.order == "series":
            return output.reshape(*output.shape[:2], -1, self.outputs)
        return output.reshape(*output.shape[:2], self.outputs, -1).swapaxes(2, 3)

    def each(self, y: jax.Array, forecast: jax.Array) -> jax.Array:
        """The loss of each value, `[B, h, N]`."""
        raise NotImplementedError

    def total(self, y: jax.Array, forecast: jax.Array, weights: jax.Array, history: jax.Array | None) -> jax.Array:
        """The loss of the batch."""
        return weighted_mean(self.each(y, forecast), weights)


def weighted_mean(values: jax.Array, weights: jax.Array) -> jax.Array:
    """A value of weight 0 is left out even if it is not finite. With no weight at all, the mean is 0."""
    return ratio((jnp.where(weights != 0, values, 0) * weights).sum(), weights.sum())


def ratio(top: jax.Array, bottom: jax.Array) -> jax.Array:
    """top / bottom, and 0 where `bottom` is 0."""
    return jnp.where(bottom == 0, 0, top / jnp.where(bottom == 0, 1, bottom))


def magnitude(x: jax.Array) -> jax.Array:
    """|x|, which unlike `jnp.abs` has no gradient at 0."""
    return x * jnp.sign(x)


def huber(error: jax.Array, delta: float) -> jax.Array:
    """error² / 2 up to `delta`, and a straight line beyond."""
    size = magnitude(error)
    return jnp.where(size < delta, jnp.square(error) / 2, delta * (size - delta / 2))
