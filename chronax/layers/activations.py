"""Activations in torch's forms."""

from collections.abc import Callable

import jax
import jax.numpy as jnp


def gelu(x: jax.Array) -> jax.Array:
    """The erf form. JAX's default is the tanh approximation."""
    return jax.nn.gelu(x, approximate=False)


def relu(x: jax.Array) -> jax.Array:
    """`jax.nn.relu`, as a plain function, which pickles."""
    return jax.nn.relu(x)


def elu(x: jax.Array, alpha: float = 1.0) -> jax.Array:
    """x if positive, else alpha·(exp(x) - 1). `jax.nn.elu` has a slope of expm1(x) + 1, which cancels far below 0."""
    return jnp.where(x > 0, x, alpha * _expm1(jnp.where(x > 0, 0, x)))


def selu(x: jax.Array) -> jax.Array:
    """The self-normalising multiple of `elu`."""
    return 1.0507009873554805 * elu(x, 1.6732632423543772)


@jax.custom_jvp
def _expm1(x: jax.Array) -> jax.Array:
    return jnp.expm1(x)


_expm1.defjvps(lambda tangent, _, x: tangent * jnp.exp(x))

_BY_NAME = {"gelu": gelu, "relu": relu}


def activation(name: str) -> Callable[[jax.Array], jax.Array]:
    """The feed-forward activation called `name`."""
    if name not in _BY_NAME:
        raise ValueError(f"activation must be one of {sorted(_BY_NAME)}, got {name!r}.")
    return _BY_NAME[name]
