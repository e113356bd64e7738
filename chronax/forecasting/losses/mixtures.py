"""Mixtures of K distributions of one family."""

from collections.abc import Mapping, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from chronax.forecasting.losses.distribution import Distribution, Unit
from chronax.forecasting.losses.families import NegativeBinomial, Normal, Poisson, off_the_ends
from chronax.forecasting.scalers import Scaling
from chronax.layers.options import at_least


class Mixture(Distribution):
    """The model gives each parameter for all the components in turn. A forecast lists a component at a time.

    Args:
        names: of a component's parameters.
        weighted: whether the model also gives the components' weights, through a softmax. If not, they are equal.
        batch_correlation, horizon_correlation: whether, in the likelihood, all the windows of a batch, or all the steps
            of a window, come from the same component.
    """

    order = "series"

    def __init__(
        self,
        family: Distribution,
        names: Sequence[str],
        n_components: int,
        *,
        weighted: bool = False,
        batch_correlation: bool = False,
        horizon_correlation: bool = False,
    ) -> None:
        super().__init__()
        at_least(1, n_components=n_components)
        self.family, self.names, self.n_components, self.weighted = family, tuple(names), n_components, weighted
        self.joint_axes = (0,) * batch_correlation + (1,) * horizon_correlation
        self.outputs, self.counts = (family.outputs + weighted) * n_components, family.counts

    @property
    def units(self) -> Mapping[str, Unit]:
        own = [*zip(self.names, self.family.units.values(), strict=True), *[("weight", Unit.NONE)] * self.weighted]
        return {f"{name}-{index + 1}": unit for index in range(self.n_components) for name, unit in own}

    def parameters(self, raw: jax.Array, scaling: Scaling) -> jax.Array:
        raw = raw.reshape(*raw.shape[:-1], -1, self.n_components).mT
        parts = self.family.parameters(raw[..., : self.family.outputs], Scaling(*(x[..., None] for x in scaling)))
        if self.weighted:
            parts = jnp.concatenate([parts, jax.nn.softmax(raw[..., -1:], axis=-2)], -1)
        return jax.lax.collapse(parts, -2)

    def log_density(self, y: jax.Array, parameters: jax.Array) -> jax.Array:
        parts, weights = self._components(parameters)
        densities = self.family.log_density(y[..., None], parts).sum(self.joint_axes, keepdims=True)
        return jax.nn.logsumexp(densities + jax.nn.log_softmax(jnp.log(off_the_ends(weights))), axis=-1)

    def is_valid(self, parameters: np.ndarray) -> np.ndarray:
        return super().is_valid(parameters) & self.family.is_valid(self._components(parameters)[0]).all(-1)

    def mean(self, parameters: Any) -> Any:
        parts, weights = self._components(parameters)
        return (weights * self.family.mean(parts)).sum(-1)

    def variance(self, parameters: np.ndarray) -> np.ndarray:
        parts, weights = self._components(parameters)
        between = np.square(self.family.mean(parts) - self.mean(parameters)[..., None])
        return (weights * (self.family.variance(parts) + between)).sum(-1)

    def cdf(self, y: np.ndarray, parameters: np.ndarray) -> np.ndarray:
        parts, weights = self._components(parameters)
        return (weights * self.family.cdf(y[..., None], parts)).sum(-1)

    def _components(self, parameters: Any) -> tuple[Any, Any]:
        """Their parameters `[..., K, P]` and weights `[..., K]`."""
        parts = parameters.reshape(*parameters.shape[:-1], self.n_components, -1)
        weights = parts[..., -1] if self.weighted else parts.__array_namespace__().ones_like(parts[..., -1])
        return parts[..., : self.family.outputs], weights / weights.sum(-1, keepdims=True)


class GMM(Mixture):
    """Of normal distributions."""

    def __init__(self, n_components: int = 1, **options: bool) -> None:
        super().__init__(Normal(), ["mu", "std"], n_components, **options)


class PMM(Mixture):
    """Of Poisson distributions."""

    def __init__(self, n_components: int = 10, **options: bool) -> None:
        super().__init__(Poisson(least_rate=1e-3), ["lambda"], n_components, **options)


class NBMM(Mixture):
    """Of negative binomial distributions, whose means are multiples of the window's shift."""

    def __init__(self, n_components: int = 1, *, weighted: bool = False) -> None:
        super().__init__(NegativeBinomial(by_shift=True), ["total_count", "probs"], n_components, weighted=weighted)
