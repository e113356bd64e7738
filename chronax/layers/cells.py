"""Recurrent cells with torch's weights: two biases, and gates packed by rows in torch's order.

A cell is called as NNX's are, `cell(carry, x) -> (carry, h)`, so it also runs inside `nnx.RNN`.
"""

from typing import Any, ClassVar

import jax
import jax.numpy as jnp
from flax import nnx
from flax.nnx.nn.recurrent import RNNCellBase

from chronax.layers.activations import relu
from chronax.layers.initializers import fan_in_uniform
from chronax.layers.options import at_least, choose


class Cell(RNNCellBase):
    """What the cells share. Every weight starts uniform within ±1/sqrt(hidden_size)."""

    gates: ClassVar[int]

    def __init__(
        self, input_size: int, hidden_size: int, *, bias: bool = True, proj_size: int = 0, rngs: nnx.Rngs
    ) -> None:
        at_least(1, input_size=input_size, hidden_size=hidden_size)
        if proj_size and not (isinstance(self, LSTMCell) and 0 < proj_size < hidden_size):
            raise ValueError(
                f"proj_size is for an LSTM and must be below hidden_size={hidden_size}, or 0 for none, got {proj_size}."
            )
        self.input_size, self.hidden_size, self.output_size = input_size, hidden_size, proj_size or hidden_size

        def weight(*shape: int, wanted: bool = True) -> Any:
            return nnx.Param(fan_in_uniform(hidden_size)(rngs.params(), shape)) if wanted else None

        self.weight_ih = weight(self.gates * hidden_size, input_size)
        self.weight_hh = weight(self.gates * hidden_size, self.output_size)
        self.bias_ih = weight(self.gates * hidden_size, wanted=bias)
        self.bias_hh = weight(self.gates * hidden_size, wanted=bias)
        self.weight_hr = weight(proj_size, hidden_size, wanted=bool(proj_size))

    def __call__(self, carry: Any, inputs: jax.Array) -> tuple[Any, jax.Array]:
        return self.step(carry, self.project(inputs))

    def project(self, x: jax.Array) -> jax.Array:
        """The inputs' share of the gates, `[..., input_size] -> [..., gates · hidden_size]`. It needs no state."""
        return _affine(x, self.weight_ih, self.bias_ih)

    def step(self, carry: Any, projected: jax.Array) -> tuple[Any, jax.Array]:
        """One step, from what `project` gave."""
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

    def step(self, carry: jax.Array, projected: jax.Array) -> tuple[jax.Array, jax.Array]:
        h = self.nonlinearity(projected + _affine(carry, self.weight_hh, self.bias_hh))
        return h, h


class GRUCell(Cell):
    """n = tanh(Wn x + bn + r · (Un h + bn')) and h' = (1 - z) · n + z · h, with sigmoid gates r and z.

    `nnx.GRUCell` lacks bn', which no other weight can make up for.
    """

    gates = 3

    def step(self, carry: jax.Array, projected: jax.Array) -> tuple[jax.Array, jax.Array]:
        xr, xz, xn = jnp.split(projected, 3, axis=-1)
        hr, hz, hn = jnp.split(_affine(carry, self.weight_hh, self.bias_hh), 3, axis=-1)
        new = jnp.tanh(xn + jax.nn.sigmoid(xr + hr) * hn)
        h = new + jax.nn.sigmoid(xz + hz) * (carry - new)
        return h, h


class LSTMCell(Cell):
    """c' = f · c + i · g and h' = o · tanh(c'), which `proj_size` then projects.

    The carry is `(h, c)` as in torch. That of `nnx.LSTMCell` is `(c, h)`.
    """

    gates = 4

    def step(self, carry: tuple[jax.Array, jax.Array], projected: jax.Array) -> tuple[Any, jax.Array]:
        h, c = carry
        i, f, g, o = jnp.split(projected + _affine(h, self.weight_hh, self.bias_hh), 4, axis=-1)
        c = jax.nn.sigmoid(f) * c + jax.nn.sigmoid(i) * jnp.tanh(g)
        h = jax.nn.sigmoid(o) * jnp.tanh(c)
        if self.weight_hr is not None:
            h = _affine(h, self.weight_hr, None)
        return (h, c), h

    def initialize_carry(
        self, input_shape: tuple[int, ...], rngs: Any = None, carry_init: Any = None
    ) -> tuple[jax.Array, jax.Array]:
        h = super().initialize_carry(input_shape, rngs, carry_init)
        return h, self._start((*h.shape[:-1], self.hidden_size), rngs, carry_init)


def _affine(x: jax.Array, weight: nnx.Param, bias: nnx.Param | None) -> jax.Array:
    y = jnp.inner(x, weight[...])
    return y if bias is None else y + bias[...]


def _tanh(x: jax.Array) -> jax.Array:
    """`jnp.tanh` as a plain function, which pickles."""
    return jnp.tanh(x)
