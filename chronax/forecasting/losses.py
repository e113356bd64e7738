"""Losses. Each also says how to read a model's output, as neuralforecast's do.

Targets and masks are `[B, h, N]`. A model's `[B, h, N · Q]` is read as `[B, h, N, Q]`, with Q = `loss.outputs`.
"""

from collections.abc import Sequence

import jax
import jax.numpy as jnp
import numpy as np
import scipy.special
from flax import nnx

from chronax.forecasting.scalers import Scaling
from chronax.layers.activations import softplus


class Loss(nnx.Module):
    """The mean of `each(y, forecast)`, weighted by the mask and by `horizon_weight`, one weight a step."""

    outputs = 1

    def __init__(self, *, horizon_weight: Sequence[float] | None = None) -> None:
        self.horizon_weight = None if horizon_weight is None else tuple(map(float, horizon_weight))

    def __call__(self, y: jax.Array, forecast: jax.Array, mask: jax.Array | None = None) -> jax.Array:
        if forecast.shape != (*y.shape, self.outputs):
            raise ValueError(
                f"A target of {y.shape} needs a forecast of {(*y.shape, self.outputs)}, got {forecast.shape}. "
                "Pass the model's output through `loss.read`."
            )
        weights = jnp.ones_like(y) if mask is None else mask
        if self.horizon_weight is not None:
            if len(self.horizon_weight) != y.shape[1]:
                raise ValueError(f"horizon_weight has {len(self.horizon_weight)} steps, the target {y.shape[1]}.")
            weights = weights * jnp.asarray(self.horizon_weight, y.dtype)[:, None]
        total = weights.sum()
        terms = jnp.where(weights != 0, self.each(y, forecast) * weights, 0)
        return terms.sum() / jnp.where(total == 0, 1, total)

    def read(self, output: jax.Array) -> jax.Array:
        """`[B, h, N · Q]` -> `[B, h, N, Q]`, a series at a time."""
        return output.reshape(*output.shape[:2], -1, self.outputs)

    def each(self, y: jax.Array, forecast: jax.Array) -> jax.Array:
        """The loss of each value, `[B, h, N]`."""
        raise NotImplementedError


class MAE(Loss):
    """|y - forecast|"""

    def each(self, y: jax.Array, forecast: jax.Array) -> jax.Array:
        error = y - forecast[..., 0]
        return error * jnp.sign(error)  # unlike jnp.abs, no gradient at 0


class MSE(Loss):
    """(y - forecast)²"""

    def each(self, y: jax.Array, forecast: jax.Array) -> jax.Array:
        return jnp.square(y - forecast[..., 0])


class UnportedLoss(Loss):
    """A loss whose outputs need no special reading, so that its model predicts, but which cannot be trained with."""

    def __init__(self, name: str, outputs: int) -> None:
        super().__init__()
        self.name = name
        self.outputs = outputs

    def each(self, y: jax.Array, forecast: jax.Array) -> jax.Array:
        raise NotImplementedError(
            f"The model was trained with {self.name}, which chronax does not compute. To fine-tune it, set its `loss` "
            "to one from chronax.forecasting.losses."
        )


class MQLoss(Loss):
    """The sum over levels q of max(q · e, (q - 1) · e), with e = y - forecast_q.

    It is the sum and not the mean, as in neuralforecast, so that a learning rate carries over.
    """

    def __init__(self, quantiles: Sequence[float], *, horizon_weight: Sequence[float] | None = None) -> None:
        super().__init__(horizon_weight=horizon_weight)
        self.quantiles = tuple(map(float, quantiles))
        self.outputs = len(self.quantiles)

    def each(self, y: jax.Array, forecast: jax.Array) -> jax.Array:
        levels, error = jnp.asarray(self.quantiles, y.dtype), y[..., None] - forecast
        return jnp.maximum(levels * error, (levels - 1) * error).sum(-1)


class Distribution(Loss):
    """The negative log-likelihood of a location-scale family. Its forecast is the parameters, in the data's units.

    The last two parameters are the location and the scale, and any before them give the shape.
    """

    parameter_names: tuple[str, ...]
    least_scale: float

    def read(self, output: jax.Array) -> jax.Array:
        """`[B, h, Q · N]` -> `[B, h, N, Q]`, a parameter at a time."""
        return output.reshape(*output.shape[:2], self.outputs, -1).swapaxes(2, 3)

    def parameters(self, raw: jax.Array, scaling: Scaling) -> jax.Array:
        """location · scale + shift, and (softplus + least_scale) · scale. Degrees of freedom are 3 + softplus."""
        location = raw[..., -2] * scaling.scale + scaling.shift
        spread = (softplus(raw[..., -1]) + self.least_scale) * scaling.scale
        return jnp.concatenate([3 + softplus(raw[..., :-2]), jnp.stack([location, spread], -1)], -1)

    def each(self, y: jax.Array, forecast: jax.Array) -> jax.Array:
        location, spread = forecast[..., -2], forecast[..., -1]
        return jnp.log(spread) - self.log_density((y - location) / spread, forecast)

    def quantile(self, level: float, parameters: np.ndarray) -> np.ndarray:
        """The exact quantile, `[..., Q]` -> `[...]`."""
        return parameters[..., -2] + parameters[..., -1] * self.standard_quantile(level, parameters)

    def log_density(self, z: jax.Array, parameters: jax.Array) -> jax.Array:
        raise NotImplementedError

    def standard_quantile(self, level: float, parameters: np.ndarray) -> np.ndarray:
        raise NotImplementedError


class Normal(Distribution):
    outputs, parameter_names, least_scale = 2, ("loc", "scale"), 0.2

    def log_density(self, z: jax.Array, parameters: jax.Array) -> jax.Array:
        return jax.scipy.stats.norm.logpdf(z)

    def standard_quantile(self, level: float, parameters: np.ndarray) -> np.ndarray:
        return scipy.special.ndtri(level)


class StudentT(Distribution):
    outputs, parameter_names, least_scale = 3, ("df", "loc", "scale"), 0.1

    def log_density(self, z: jax.Array, parameters: jax.Array) -> jax.Array:
        return jax.scipy.stats.t.logpdf(z, parameters[..., 0])

    def standard_quantile(self, level: float, parameters: np.ndarray) -> np.ndarray:
        return scipy.special.stdtrit(parameters[..., 0], level)
