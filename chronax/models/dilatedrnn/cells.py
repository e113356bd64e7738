"""Two variants of the LSTM. A layer takes `[B, T, C]`, and returns every state `[B, T, H]` and the last (h, c)."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
from flax import nnx

from chronax.layers import Linear, LSTMCell
from chronax.layers.activation_layers import Activation
from chronax.layers.dot_product import softmax
from chronax.layers.initializers import Normal

State = tuple[jax.Array, jax.Array]


def _from_zero(
    step: Callable[[State, jax.Array], tuple[State, jax.Array]], x: jax.Array, hidden_size: int
) -> tuple[jax.Array, State]:
    zero = jnp.zeros((len(x), hidden_size), x.dtype)
    last, states = jax.lax.scan(step, (zero, zero), x.swapaxes(0, 1))
    return states.swapaxes(0, 1), last


class ResidualCell(nnx.Module):
    """c' = f · c + i · tanh(U h + b) and h' = o · (tanh(c') + x), with gates i, f and o that read x, h and c.

    x is projected by `weight_ir` if it is not as wide as h. Every weight starts as N(0, 1).
    """

    computed_constants = ("input_size", "hidden_size")

    def __init__(self, input_size: int, hidden_size: int, *, rngs: nnx.Rngs) -> None:
        def weight(*shape: int) -> nnx.Param:
            return nnx.Param(Normal(1.0)(rngs.params(), shape))

        gates = 3 * hidden_size
        self.weight_ii, self.bias_ii = weight(gates, input_size), weight(gates)
        self.weight_ih, self.bias_ih = weight(gates, hidden_size), weight(gates)
        self.weight_ic, self.bias_ic = weight(gates, hidden_size), weight(gates)
        self.weight_hh, self.bias_hh = weight(hidden_size, hidden_size), weight(hidden_size)
        self.weight_ir = weight(hidden_size, input_size)

    def __call__(self, state: State, x: jax.Array) -> tuple[State, jax.Array]:
        h, c = state
        weight = jnp.concatenate([self.weight_ii[...], self.weight_ih[...], self.weight_ic[...]], axis=1)
        bias = self.bias_ii[...] + self.bias_ih[...] + self.bias_ic[...]
        i, f, o = jnp.split(jax.nn.sigmoid(jnp.inner(jnp.concatenate([x, h, c], axis=1), weight) + bias), 3, axis=1)
        c = f * c + i * jnp.tanh(jnp.inner(h, self.weight_hh[...]) + self.bias_hh[...])
        h = o * (jnp.tanh(c) + (x if x.shape == h.shape else jnp.inner(x, self.weight_ir[...])))
        return (h, c), h


class ResidualLSTM(nnx.Module):
    """An LSTM with a shortcut from each input to its output (Kim et al., 2017)."""

    def __init__(self, input_size: int, hidden_size: int, *, rngs: nnx.Rngs) -> None:
        self.hidden_size = hidden_size
        self.cell = ResidualCell(input_size, hidden_size, rngs=rngs)

    def __call__(self, x: jax.Array) -> tuple[jax.Array, State]:
        return _from_zero(lambda state, now: self.cell(state, now), x, self.hidden_size)


class AttentiveLSTM(nnx.Module):
    """An LSTM whose input at each step is a mean of all the steps, weighted by an MLP of each step and of (h, c)."""

    def __init__(self, input_size: int, hidden_size: int, *, rngs: nnx.Rngs) -> None:
        self.cell = LSTMCell(input_size, hidden_size, init=Normal(1.0), rngs=rngs)
        self.attn_layer = nnx.Sequential(
            Linear(input_size + 2 * hidden_size, hidden_size, rngs=rngs),
            Activation("Tanh"),
            Linear(hidden_size, 1, rngs=rngs),
        )

    def __call__(self, x: jax.Array) -> tuple[jax.Array, State]:
        def step(state: State, _: jax.Array) -> tuple[State, jax.Array]:
            repeated = (part[:, None].repeat(x.shape[1], axis=1) for part in state)
            weights = softmax(self.attn_layer(jnp.concatenate([x, *repeated], axis=-1)).mT)
            return self.cell(state, (weights @ x)[:, 0])

        return _from_zero(step, x, self.cell.hidden_size)
