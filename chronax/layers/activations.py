"""Activations in torch's forms."""

from collections.abc import Callable

import jax


def gelu(x: jax.Array) -> jax.Array:
    """The erf form. JAX's default is the tanh approximation."""
    return jax.nn.gelu(x, approximate=False)


def relu(x: jax.Array) -> jax.Array:
    """`jax.nn.relu`, as a plain function, which pickles."""
    return jax.nn.relu(x)


_BY_NAME = {"gelu": gelu, "relu": relu}


def activation(name: str) -> Callable[[jax.Array], jax.Array]:
    """The feed-forward activation called `name`."""
    if name not in _BY_NAME:
        raise ValueError(f"activation must be one of {sorted(_BY_NAME)}, got {name!r}.")
    return _BY_NAME[name]
