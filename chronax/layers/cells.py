"""Recurrent cells with torch's weights: two biases, and gates packed by rows in torch's order.

A cell is called as NNX's are, `cell(carry, x) -> (carry, h)`, so it also runs inside `nnx.RNN`.
"""

from collections.abc import Callable
from typing import Any, ClassVar

import jax
import jax.numpy as jnp
from flax import nnx
from flax.nnx.nn.recurrent import RNNCellBase

from chronax.layers.activations import relu
from chronax.layers.initializers import fan_in_uniform
from chronax.layers.options import at_least, choose

Step = Callable[[Any, jax.Array], tuple[Any, jax.Array]]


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
        return self.stepper()(carry, inputs)

    def stepper(self) -> Step:
        """The cell as a function for `jax.lax.scan`, with the work on its weights done once, outside the loop."""
        raise NotImplementedError

    def _joined(self) -> Callable[[jax.Array, jax.Array], jax.Array]:
        """x, h -> W x + b + U h + b', as one product."""
        kernel = jnp.concatenate([self.weight_ih[...], self.weight_hh[...]], axis=1).T
        bias = 0 if self.bias_ih is None else self.bias_ih[...] + self.bias_hh[...]
        return lambda x, h: jnp.concatenate([x, h], axis=-1) @ kernel + bias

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

    def stepper(self) -> Step:
        affine = self._joined()

        def step(carry: jax.Array, x: jax.Array) -> tuple[jax.Array, jax.Array]:
            h = self.nonlinearity(affine(x, carry))
            return h, h

        return step


class GRUCell(Cell):
    """n = tanh(Wn x + bn + r · (Un h + bn')) and h' = (1 - z) · n + z · h, with sigmoid gates r and z.

    `nnx.GRUCell` lacks bn', which no other weight can make up for.
    """

    gates = 3

    def stepper(self) -> Step:
        from_input, from_hidden = _affine(self.weight_ih, self.bias_ih), _affine(self.weight_hh, self.bias_hh)

        def step(carry: jax.Array, x: jax.Array) -> tuple[jax.Array, jax.Array]:
            xr, xz, xn = jnp.split(from_input(x), 3, axis=-1)
            hr, hz, hn = jnp.split(from_hidden(carry), 3, axis=-1)
            new = jnp.tanh(xn + jax.nn.sigmoid(xr + hr) * hn)
            h = new + jax.nn.sigmoid(xz + hz) * (carry - new)
            return h, h

        return step


class LSTMCell(Cell):
    """c' = f · c + i · g and h' = o · tanh(c'), which `proj_size` then projects.

    The carry is `(h, c)` as in torch. That of `nnx.LSTMCell` is `(c, h)`.
    """

    gates = 4

    def stepper(self) -> Step:
        affine = self._joined()
        project = (lambda h: h) if self.weight_hr is None else _affine(self.weight_hr, None)

        def step(carry: tuple[jax.Array, jax.Array], x: jax.Array) -> tuple[Any, jax.Array]:
            h, c = carry
            i, f, g, o = jnp.split(affine(x, h), 4, axis=-1)
            c = jax.nn.sigmoid(f) * c + jax.nn.sigmoid(i) * jnp.tanh(g)
            h = project(jax.nn.sigmoid(o) * jnp.tanh(c))
            return (h, c), h

        return step

    def initialize_carry(
        self, input_shape: tuple[int, ...], rngs: Any = None, carry_init: Any = None
    ) -> tuple[jax.Array, jax.Array]:
        h = super().initialize_carry(input_shape, rngs, carry_init)
        return h, self._start((*h.shape[:-1], self.hidden_size), rngs, carry_init)


def _affine(weight: nnx.Param, bias: nnx.Param | None) -> Callable[[jax.Array], jax.Array]:
    kernel, offset = weight[...].T, 0 if bias is None else bias[...]
    return lambda x: x @ kernel + offset


def _tanh(x: jax.Array) -> jax.Array:
    """`jnp.tanh` as a plain function, which pickles."""
    return jnp.tanh(x)
