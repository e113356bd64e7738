"""`jax.random`'s samplers as they show in a jaxpr, rebuilt on standard variates."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp


class Sampler(NamedTuple):
    """`rebuild(variate, *parameters)` gives what the sampler would have drawn."""

    family: str
    rebuild: Callable[..., Any]


SAMPLERS = {
    "_bernoulli": Sampler("uniform", lambda u, rate: u < rate),
    "_uniform": Sampler("uniform", lambda u, low, high: low + (high - low) * u),
    "_normal": Sampler("normal", lambda z: z),
    "_exponential": Sampler("exponential", lambda e: e),
    "_gumbel": Sampler("exponential", lambda e: -jnp.log(e)),
    "_randint": Sampler("integer", lambda n, low, high: low + n),
    "_shuffle": Sampler("permutation", lambda order, x: x.ravel()[order]),
}


def sampler_of(equation: Any) -> Sampler | None:
    """The sampler that `equation` calls, however the port spelled the call."""
    sampler = SAMPLERS.get(equation.params.get("name")) if "jaxpr" in equation.params else None
    takes_key = sampler and equation.invars and is_key(equation.invars[0].aval)
    return sampler if takes_key else None


def is_key(value: Any) -> bool:
    return hasattr(value, "dtype") and jax.dtypes.issubdtype(value.dtype, jax.dtypes.prng_key)
