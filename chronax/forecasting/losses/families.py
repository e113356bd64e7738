"""The textbook distributions of neuralforecast's `DistributionLoss`."""

from collections.abc import Hashable, Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import scipy  # it loads a submodule on first use, and these take long
from jax.scipy.special import gammaln, xlogy

from chronax.forecasting.losses.base import StepWeights
from chronax.forecasting.losses.distribution import Distribution, Unit
from chronax.forecasting.scalers import Scaling
from chronax.layers.activations import softplus


class Normal(Distribution):
    """The scale is softplus + 0.2, in the units of the scaled window."""

    outputs = 2

    @property
    def units(self) -> Mapping[str, Unit]:
        return {"loc": Unit.LOCATION, "scale": Unit.SPREAD}

    def parameters(self, raw: jax.Array, scaling: Scaling) -> jax.Array:
        return jnp.stack(_location_and_scale(raw, scaling, least=0.2), -1)

    def log_density(self, y: jax.Array, parameters: jax.Array) -> jax.Array:
        return jax.scipy.stats.norm.logpdf(y, parameters[..., 0], parameters[..., 1])

    def mean(self, parameters: Any) -> Any:
        return parameters[..., 0]

    def variance(self, parameters: np.ndarray) -> np.ndarray:
        return np.square(parameters[..., 1])

    def cdf(self, y: np.ndarray, parameters: np.ndarray) -> np.ndarray:
        return scipy.special.ndtr((y - parameters[..., 0]) / parameters[..., 1])

    def quantile(self, level: float, parameters: np.ndarray) -> np.ndarray:
        return parameters[..., 0] + parameters[..., 1] * scipy.special.ndtri(level)


class StudentT(Distribution):
    """The degrees of freedom are 3 + softplus. The scale is softplus + 0.1, in the units of the scaled window."""

    outputs = 3

    @property
    def units(self) -> Mapping[str, Unit]:
        return {"df": Unit.NONE, "loc": Unit.LOCATION, "scale": Unit.SPREAD}

    def parameters(self, raw: jax.Array, scaling: Scaling) -> jax.Array:
        return jnp.stack([3 + softplus(raw[..., 0]), *_location_and_scale(raw, scaling, least=0.1)], -1)

    def log_density(self, y: jax.Array, parameters: jax.Array) -> jax.Array:
        freedom, location, scale = jnp.unstack(parameters, axis=-1)
        return jax.scipy.stats.t.logpdf((y - location) / scale, freedom) - jnp.log(scale)

    def mean(self, parameters: Any) -> Any:
        return parameters[..., 1]

    def quantile(self, level: float, parameters: np.ndarray) -> np.ndarray:
        return parameters[..., 1] + parameters[..., 2] * scipy.special.stdtrit(parameters[..., 0], level)


class Bernoulli(Distribution):
    """The probability of a 1 is the sigmoid of the output, whatever the scaler. neuralforecast names it "logits"."""

    counts = True

    @property
    def units(self) -> Mapping[str, Unit]:
        return {"logits": Unit.NONE}

    def parameters(self, raw: jax.Array, scaling: Scaling) -> jax.Array:
        return jax.nn.sigmoid(raw)

    def log_density(self, y: jax.Array, parameters: jax.Array) -> jax.Array:
        chance = off_the_ends(parameters[..., 0])
        return y * jnp.log(chance) + (1 - y) * jnp.log1p(-chance)

    def mean(self, parameters: Any) -> Any:
        return parameters[..., 0]

    def quantile(self, level: float, parameters: np.ndarray) -> np.ndarray:
        return np.where(level > 1 - parameters[..., 0], 1.0, 0.0)


class Poisson(Distribution):
    """The rate is `least_rate` + the softplus of the output, after that is taken back to the data's units."""

    counts = True

    def __init__(self, *, least_rate: float = 1e-10, horizon_weight: StepWeights = None) -> None:
        super().__init__(horizon_weight=horizon_weight)
        self.least_rate = least_rate

    @property
    def units(self) -> Mapping[str, Unit]:
        return {"loc": Unit.LOCATION}

    def parameters(self, raw: jax.Array, scaling: Scaling) -> jax.Array:
        return softplus(raw[..., 0] * scaling.scale + scaling.shift)[..., None] + self.least_rate

    def log_density(self, y: jax.Array, parameters: jax.Array) -> jax.Array:
        return xlogy(y, parameters[..., 0]) - parameters[..., 0] - _log_factorial(y)

    def mean(self, parameters: Any) -> Any:
        return parameters[..., 0]

    def variance(self, parameters: np.ndarray) -> np.ndarray:
        return parameters[..., 0]

    def cdf(self, y: np.ndarray, parameters: np.ndarray) -> np.ndarray:
        return scipy.special.pdtr(y, parameters[..., 0])


class NegativeBinomial(Distribution):
    """The successes, each of probability p, before `total_count` failures. neuralforecast names p "logits".

    The outputs give a mean and a dispersion, 1 / `total_count`. The mean is taken back to the data's units as any value
    is. With `by_shift` it is multiplied by the window's shift, and the window's scale is not read.
    """

    outputs, counts = 2, True

    def __init__(self, *, by_shift: bool = False, horizon_weight: StepWeights = None) -> None:
        super().__init__(horizon_weight=horizon_weight)
        self.by_shift = by_shift

    @property
    def units(self) -> Mapping[str, Unit]:
        return {"total_count": Unit.NONE, "logits": Unit.NONE}

    @property
    def meaning(self) -> Hashable:
        return super().meaning, self.by_shift

    def parameters(self, raw: jax.Array, scaling: Scaling) -> jax.Array:
        mean, dispersion = jnp.unstack(softplus(raw) + 1e-8, axis=-1)
        mean = mean * scaling.shift if self.by_shift else mean * scaling.scale + scaling.shift
        dispersion /= 1 + (scaling.shift if self.by_shift else scaling.scale)
        odds = mean * dispersion
        return jnp.stack([1 / dispersion, odds / (1 + odds) + 1e-8], -1)

    def log_density(self, y: jax.Array, parameters: jax.Array) -> jax.Array:
        failures, chance = parameters[..., 0], off_the_ends(parameters[..., 1])
        orders = gammaln(failures + y) - gammaln(failures) - _log_factorial(y)
        return orders + failures * jnp.log1p(-chance) + y * jnp.log(chance)

    def is_valid(self, parameters: np.ndarray) -> np.ndarray:
        return super().is_valid(parameters) & (parameters > 0).all(-1) & (parameters[..., 1] < 1)

    def mean(self, parameters: Any) -> Any:
        chance = off_the_ends(parameters[..., 1])
        return parameters[..., 0] * chance / (1 - chance)

    def variance(self, parameters: np.ndarray) -> np.ndarray:
        return self.mean(parameters) / (1 - off_the_ends(parameters[..., 1]))

    def cdf(self, y: np.ndarray, parameters: np.ndarray) -> np.ndarray:
        return scipy.special.betainc(parameters[..., 0], y + 1, 1 - off_the_ends(parameters[..., 1]))


def _location_and_scale(raw: jax.Array, scaling: Scaling, least: float) -> list[jax.Array]:
    """From the last two outputs."""
    return [raw[..., -2] * scaling.scale + scaling.shift, (softplus(raw[..., -1]) + least) * scaling.scale]


def _log_factorial(y: jax.Array) -> jax.Array:
    """XLA's `gammaln` misses its two zeros by several rounding errors, and most counts may be 0 or 1."""
    return jnp.where((y == 0) | (y == 1), 0, gammaln(y + 1))


def off_the_ends(chance: Any) -> Any:
    """As in torch, a probability stays one float32 epsilon away from 0 and 1, so that its logarithms are finite."""
    margin = float(np.finfo(np.float32).eps)
    return chance.clip(margin, 1 - margin)
