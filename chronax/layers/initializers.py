"""Torch's initial distributions. They are classes, not closures, so that a module holding one pickles."""

from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp


@dataclass(frozen=True)
class Uniform:
    """Uniform within ±`bound`."""

    bound: float

    def __call__(self, key: jax.Array, shape: Any, dtype: Any = jnp.float32, out_sharding: Any = None) -> jax.Array:
        return jax.random.uniform(key, shape, dtype, -self.bound, self.bound, out_sharding=out_sharding)


@dataclass(frozen=True)
class Normal:
    """N(0, `std`²), untruncated."""

    std: float

    def __call__(self, key: jax.Array, shape: Any, dtype: Any = jnp.float32, out_sharding: Any = None) -> jax.Array:
        return self.std * jax.random.normal(key, shape, dtype, out_sharding=out_sharding)


def fan_in_uniform(fan_in: int) -> Uniform:
    """Torch's default for weights and biases alike: uniform within ±1/sqrt(fan_in)."""
    return Uniform(fan_in**-0.5 if fan_in else 0.0)
