"""Activations in torch's forms."""

from collections.abc import Callable

import jax
import jax.numpy as jnp

from chronax.layers.options import choose


def gelu(x: jax.Array) -> jax.Array:
    """x·Φ(x) through erf, as in torch. `jax.nn.gelu` approximates it by a tanh, or else takes the slower erfc."""
    return x / 2 * (1 + jax.lax.erf(x * 0.5**0.5))


def relu(x: jax.Array) -> jax.Array:
    """`jax.nn.relu`, as a plain function, which pickles."""
    return jax.nn.relu(x)


def elu(x: jax.Array, alpha: float = 1.0) -> jax.Array:
    """x if positive, else alpha·(exp(x) - 1). `jax.nn.elu` has a slope of expm1(x) + 1, which cancels far below 0."""
    return jnp.where(x > 0, x, alpha * _expm1(jnp.where(x > 0, 0, x)))


def selu(x: jax.Array) -> jax.Array:
    """The self-normalising multiple of `elu`."""
    return 1.0507009873554805 * elu(x, 1.6732632423543772)


def softplus(x: jax.Array) -> jax.Array:
    """log(1 + exp(x)), and x itself above 20."""
    return jnp.where(x > 20, x, jax.nn.softplus(x))


@jax.custom_jvp
def _expm1(x: jax.Array) -> jax.Array:
    return jnp.expm1(x)


_expm1.defjvps(lambda tangent, _, x: tangent * jnp.exp(x))


def activation(name: str) -> Callable[[jax.Array], jax.Array]:
    """The feed-forward activation called `name`."""
    return choose("activation", name, {"gelu": gelu, "relu": relu})
