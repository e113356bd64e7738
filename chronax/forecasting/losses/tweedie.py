"""The Tweedie distribution: the sum of a Poisson number of gamma variables, which may be exactly 0."""

from collections.abc import Hashable, Mapping, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from chronax.forecasting.losses.base import StepWeights
from chronax.forecasting.losses.distribution import Distribution, Unit
from chronax.forecasting.scalers import Scaling
from chronax.layers.activations import softplus

_LOG_MEAN_RANGE = 1e-9, 37
_SAMPLES_AT_ONCE = 1_000_000
MOST_SAMPLES = 1_000_000


class Tweedie(Distribution):
    """Its variance is mean^`rho`. The mean is exp(softplus(output)) times the window's shift, and at least 1.

    Its cdf has no closed form, so its quantiles are those of `num_samples` samples.
    """

    def __init__(self, rho: float, *, num_samples: int = 1000, horizon_weight: StepWeights = None) -> None:
        super().__init__(horizon_weight=horizon_weight)
        if not 1 < rho < 2 or not 1 <= num_samples <= MOST_SAMPLES:
            raise ValueError(
                f"rho must be between 1 and 2, and num_samples from 1 to {MOST_SAMPLES:,}; got {rho} and {num_samples}."
            )
        self.rho, self.num_samples = rho, num_samples

    @property
    def units(self) -> Mapping[str, Unit]:
        return {"log_mu": Unit.NONE}

    @property
    def meaning(self) -> Hashable:
        return super().meaning, self.rho

    def parameters(self, raw: jax.Array, scaling: Scaling) -> jax.Array:
        return jnp.clip(jnp.clip(softplus(raw), *_LOG_MEAN_RANGE) + jnp.log(scaling.shift)[..., None], *_LOG_MEAN_RANGE)

    def log_density(self, y: jax.Array, parameters: jax.Array) -> jax.Array:
        """Without the term that does not depend on the mean."""
        first, second = (jnp.exp(power * parameters[..., 0]) / power for power in (1 - self.rho, 2 - self.rho))
        return y * first - second

    def mean(self, parameters: Any) -> Any:
        return parameters.__array_namespace__().exp(parameters[..., 0])

    def quantiles(self, levels: Sequence[float], parameters: np.ndarray, seed: int) -> list[np.ndarray]:
        generator, rho, means = np.random.default_rng(seed % 2**32), self.rho, self.mean(parameters)
        parts = []
        for mean in np.array_split(means.reshape(-1, 1), -(-means.size * self.num_samples // _SAMPLES_AT_ONCE)):
            events = generator.poisson(mean ** (2 - rho) / (2 - rho), (len(mean), self.num_samples))
            samples = generator.gamma(events * (2 - rho) / (rho - 1), (rho - 1) * mean ** (rho - 1))
            parts.append(np.quantile(samples, levels, axis=1))
        return list(np.concatenate(parts, axis=1).reshape(len(levels), *means.shape))
