"""The activations that neuralforecast names by their `torch.nn` class, with torch's constants and slopes at kinks."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
from flax import nnx

from chronax.layers.activations import elu, gelu, relu, selu, softplus
from chronax.layers.modes import Modal
from chronax.layers.options import choose


def leaky_relu(x: jax.Array, slope: float | jax.Array = 0.01) -> jax.Array:
    """x where it is positive, and slope · x elsewhere."""
    return jnp.where(x > 0, x, slope * x)


FUNCTIONS: dict[str, Callable[[jax.Array], jax.Array]] = {
    "CELU": elu,  # the same function while alpha is 1
    "ELU": elu,
    "GELU": gelu,
    "Hardshrink": lambda x: jnp.where(jnp.abs(x) <= 0.5, 0, x),
    "Hardswish": lambda x: x * jax.nn.relu6(x + 3) / 6,
    "Hardtanh": lambda x: jnp.where(jnp.abs(x) < 1, x, jnp.sign(x)),
    "Identity": lambda x: x,
    "LeakyReLU": leaky_relu,
    "LogSigmoid": jax.nn.log_sigmoid,
    "Mish": jax.nn.mish,
    "ReLU": relu,
    "SELU": selu,
    "SiLU": jax.nn.silu,
    "Sigmoid": jax.nn.sigmoid,
    "Softplus": softplus,
    "Softshrink": lambda x: jnp.where(jnp.abs(x) <= 0.5, 0, x - 0.5 * jnp.sign(x)),
    "Softsign": jax.nn.soft_sign,
    "Tanh": jnp.tanh,
}


class Activation(nnx.Module):
    """The elementwise function called `name`."""

    def __init__(self, name: str) -> None:
        choose("activation", name, FUNCTIONS)
        self.name = name

    def __call__(self, x: jax.Array) -> jax.Array:
        return FUNCTIONS[self.name](x)


class PReLU(nnx.Module):
    """x where it is positive, and a learned multiple of x elsewhere."""

    def __init__(self) -> None:
        self.weight = nnx.Param(jnp.full(1, 0.25, jnp.float32))

    def __call__(self, x: jax.Array) -> jax.Array:
        return leaky_relu(x, self.weight[...])


class RReLU(Modal):
    """x where it is positive. Elsewhere the slope is drawn from U(1/8, 1/3) in training, and is the mean otherwise."""

    def __init__(self, *, rngs: nnx.Rngs) -> None:
        super().__init__()
        self.lower, self.upper = 1 / 8, 1 / 3
        self.rngs = rngs.dropout.fork()

    def __call__(self, x: jax.Array) -> jax.Array:
        if self.deterministic:
            return leaky_relu(x, (self.lower + self.upper) / 2)
        return leaky_relu(x, jax.random.uniform(self.rngs(), x.shape, x.dtype, self.lower, self.upper))


def activation_layer(name: str, *, rngs: nnx.Rngs) -> Activation | PReLU | RReLU:
    """What `torch.nn.<name>()` computes."""
    choose("activation", name, dict.fromkeys([*FUNCTIONS, "PReLU", "RReLU"]))
    if name == "PReLU":
        return PReLU()
    return RReLU(rngs=rngs) if name == "RReLU" else Activation(name)
