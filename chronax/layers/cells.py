"""Recurrent cells with torch's weights: two biases, and gates packed by rows in torch's order.

A cell is called as NNX's are, `cell(carry, x) -> (carry, h)`, so it also runs inside `nnx.RNN`.
"""

from typing import Any, ClassVar

import jax
import jax.numpy as jnp
from flax import nnx
from flax.nnx.nn.recurrent import RNNCellBase

from chronax.layers.activations import relu
from chronax.layers.initializers import Normal, fan_in_uniform
from chronax.layers.options import at_least, choose
from chronax.layers.recurrence import derived_as

Affine = tuple[jax.Array, jax.Array, jax.Array | None]  # a weight [out, in], its transpose, and a bias


class Cell(RNNCellBase):
    """What the cells share. Every weight starts uniform within ±1/sqrt(hidden_size), or is drawn by `init`."""

    gates: ClassVar[int]

    def __init__(
        self,
        input_size: int,
        hidden_size: int,
        *,
        bias: bool = True,
        proj_size: int = 0,
        init: Normal | None = None,
        rngs: nnx.Rngs,
    ) -> None:
        at_least(1, input_size=input_size, hidden_size=hidden_size)
        if proj_size and not (isinstance(self, LSTMCell) and 0 < proj_size < hidden_size):
            raise ValueError(
                f"proj_size is for an LSTM and must be below hidden_size={hidden_size}, or 0 for none, got {proj_size}."
            )
        self.input_size, self.hidden_size, self.output_size = input_size, hidden_size, proj_size or hidden_size

        def weight(*shape: int, wanted: bool = True) -> Any:
            return nnx.Param((init or fan_in_uniform(hidden_size))(rngs.params(), shape)) if wanted else None

        self.weight_ih = weight(self.gates * hidden_size, input_size)
        self.weight_hh = weight(self.gates * hidden_size, self.output_size)
        self.bias_ih = weight(self.gates * hidden_size, wanted=bias)
        self.bias_hh = weight(self.gates * hidden_size, wanted=bias)
        self.weight_hr = weight(proj_size, hidden_size, wanted=bool(proj_size))

    def __call__(self, carry: Any, inputs: jax.Array) -> tuple[Any, jax.Array]:
        matrices, projection = self.weights()
        return self.update(projection, carry, self.products(matrices, inputs, jax.tree.leaves(carry)[0]))

    def weights(self) -> tuple[Any, Affine | None]:
        """The first arguments of `products` and of `update`, so that a loop lays them out only once."""
        weight = jnp.concatenate([self.weight_ih[...], self.weight_hh[...]], axis=1)
        bias = None if self.bias_ih is None else self.bias_ih[...] + self.bias_hh[...]
        return (weight, weight.T, bias), None if self.weight_hr is None else _affine(self.weight_hr, None)

    def products(self, matrices: Any, x: jax.Array, h: jax.Array) -> Any:
        """W x + b + U h + b', as one product."""
        return _apply(matrices, jnp.concatenate([x, h], axis=-1))

    def update(self, projection: Affine | None, carry: Any, products: Any) -> tuple[Any, jax.Array]:
        """The next carry, and h."""
        raise NotImplementedError

    def initialize_carry(self, input_shape: tuple[int, ...], rngs: Any = None, carry_init: Any = None) -> Any:
        """The first carry for inputs of `input_shape`: zeros, unless `carry_init` draws it from `rngs`."""
        return self._start((*input_shape[:-1], self.output_size), rngs, carry_init)

    def _start(self, shape: tuple[int, ...], rngs: Any, carry_init: Any) -> jax.Array:
        dtype = self.weight_hh.dtype
        return jnp.zeros(shape, dtype) if carry_init is None else carry_init(rngs(), shape, dtype)

    @property
    def num_feature_axes(self) -> int:
        return 1


class RNNCell(Cell):
    """h' = f(W x + b + U h + b'), where f is "tanh" or "relu"."""

    gates = 1

    def __init__(
        self, input_size: int, hidden_size: int, *, bias: bool = True, nonlinearity: str = "tanh", rngs: nnx.Rngs
    ) -> None:
        super().__init__(input_size, hidden_size, bias=bias, rngs=rngs)
        self.nonlinearity = choose("nonlinearity", nonlinearity, {"tanh": _tanh, "relu": relu})

    def update(self, projection: Affine | None, carry: jax.Array, products: jax.Array) -> tuple[Any, jax.Array]:
        h = self.nonlinearity(products)
        return h, h


class GRUCell(Cell):
    """n = tanh(Wn x + bn + r · (Un h + bn')) and h' = (1 - z) · n + z · h, with sigmoid gates r and z.

    `nnx.GRUCell` lacks bn', which no other weight can make up for.
    """

    gates = 3

    def weights(self) -> tuple[Any, None]:
        return (_affine(self.weight_ih, self.bias_ih), _affine(self.weight_hh, self.bias_hh)), None

    def products(self, matrices: Any, x: jax.Array, h: jax.Array) -> Any:
        """W x + b and U h + b', apart."""
        return _apply(matrices[0], x), _apply(matrices[1], h)

    def update(self, projection: Affine | None, carry: jax.Array, products: Any) -> tuple[Any, jax.Array]:
        (xr, xz, xn), (hr, hz, hn) = (jnp.split(part, 3, axis=-1) for part in products)
        new = jnp.tanh(xn + jax.nn.sigmoid(xr + hr) * hn)
        h = new + jax.nn.sigmoid(xz + hz) * (carry - new)
        return h, h


class LSTMCell(Cell):
    """c' = f · c + i · g and h' = o · tanh(c'), which `proj_size` then projects.

    The carry is `(h, c)` as in torch. That of `nnx.LSTMCell` is `(c, h)`.
    """

    gates = 4

    def update(self, projection: Affine | None, carry: Any, products: jax.Array) -> tuple[Any, jax.Array]:
        i, f, g, o = jnp.split(products, 4, axis=-1)
        c = jax.nn.sigmoid(f) * carry[1] + jax.nn.sigmoid(i) * jnp.tanh(g)
        h = jax.nn.sigmoid(o) * jnp.tanh(c)
        h = h if projection is None else _apply(projection, h)
        return (h, c), h

    def initialize_carry(
        self, input_shape: tuple[int, ...], rngs: Any = None, carry_init: Any = None
    ) -> tuple[jax.Array, jax.Array]:
        h = super().initialize_carry(input_shape, rngs, carry_init)
        return h, self._start((*h.shape[:-1], self.hidden_size), rngs, carry_init)


def _affine(weight: nnx.Param, bias: nnx.Param | None) -> Affine:
    return weight[...], weight[...].T, None if bias is None else bias[...]


def _apply(affine: Affine, x: jax.Array) -> jax.Array:
    """A product and its gradient each get the layout that they can read without transposing it in every step."""
    weight, kernel, bias = affine
    product = derived_as(x @ kernel, jnp.inner(x, weight))
    return product if bias is None else product + bias


def _tanh(x: jax.Array) -> jax.Array:
    """`jnp.tanh` as a plain function, which pickles."""
    return jnp.tanh(x)
