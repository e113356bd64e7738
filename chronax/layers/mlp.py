"""The multilayer perceptron."""

from collections.abc import Callable

import jax
from flax import nnx

from chronax.layers.activation_layers import activation_layer
from chronax.layers.dropout import Dropout
from chronax.layers.linear import Linear
from chronax.layers.options import at_least


class MLP(nnx.Module):
    """`num_layers` dense layers over `[..., in_features]`, with an activation and dropout between each two.

    `activation` is the name of a `torch.nn` class. The layers share one instance of it, and so a PReLU's slope.
    """

    def __init__(
        self,
        in_features: int,
        out_features: int,
        *,
        hidden_size: int,
        num_layers: int,
        activation: str = "ReLU",
        dropout: float = 0.0,
        rngs: nnx.Rngs,
    ) -> None:
        at_least(1, num_layers=num_layers)
        between = activation_layer(activation, rngs=rngs)
        if num_layers > 1:
            at_least(1, hidden_size=hidden_size)
            self.activation = between
        widths = [in_features] + [hidden_size] * (num_layers - 1)
        hidden: list[Callable[..., jax.Array]] = []
        for width in widths[:-1]:
            hidden += [Linear(width, hidden_size, rngs=rngs), between, Dropout(dropout, rngs=rngs)]
        self.layers = nnx.Sequential(*hidden, Linear(widths[-1], out_features, rngs=rngs))

    def __call__(self, x: jax.Array) -> jax.Array:
        return self.layers(x)
