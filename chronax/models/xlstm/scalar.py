"""The sLSTM, whose memory is a number for each feature, and the feed-forward layer that follows it."""

import jax
import jax.numpy as jnp
from flax import nnx

from chronax.layers import Dropout
from chronax.layers.activations import gelu
from chronax.models.xlstm.parts import HEADS, BlockDiagonal, HeadNorm, short_convolution, small_init, up_and_down

State = tuple[jax.Array, jax.Array, jax.Array, jax.Array]  # h, c, n and m
GATES = 4  # input, forget, candidate, output


class ScalarMemory(nnx.Module):
    """c' = f · c + i · tanh(z), n' = f · n + i and h' = o · c' / n', where i = exp(ĩ) and f and o are sigmoids.

    It takes the input's share of the gates, `[B, T, 4·D]`, and adds that of h within each head. c and n are held
    divided by exp(m), so that nothing overflows. The weights are laid out as the xlstm package's CUDA cell saves them.
    `place` runs from 0 in the first block to 1 in the last, and spreads the forget gates' initial time scales.
    """

    def __init__(self, width: int, place: float) -> None:
        size = width // HEADS
        forget = 5 - 12 * jnp.linspace(0, 1, size, dtype=jnp.float32) ** (0.3 + 1.3 * place)
        self._recurrent_kernel_ = nnx.Param(jnp.zeros((HEADS, size, GATES * size), jnp.float32))
        self._bias_ = nnx.Param(jnp.zeros((HEADS, GATES, size), jnp.float32).at[:, 1].set(forget).ravel())

    def __call__(self, gates: jax.Array) -> jax.Array:
        batch, steps, _ = gates.shape
        kernel, bias = self._recurrent_kernel_[...], self._bias_[...].reshape(HEADS, GATES, -1)
        gates = gates.reshape(batch, steps, GATES, HEADS, -1).transpose(1, 0, 3, 2, 4) + bias

        def step(state: State, now: jax.Array) -> tuple[State, jax.Array]:
            h, c, n, m = state
            i, f, z, o = jnp.unstack(now + jnp.einsum("bhi,hio->bho", h, kernel).reshape(now.shape), axis=2)
            f = m + jax.nn.log_sigmoid(f)
            m = jax.lax.stop_gradient(jnp.maximum(i, f))  # it cancels in c / n
            i, f = jnp.exp(i - m), jnp.exp(f - m)
            c, n = f * c + i * jnp.tanh(z), f * n + i
            h = jax.nn.sigmoid(o) * c / n
            return (h, c, n, m), h

        zero = jnp.zeros_like(gates[0, :, :, 0])
        _, states = jax.lax.scan(step, (zero, zero, zero, zero - jnp.inf), gates)
        return jax.lax.collapse(states.swapaxes(0, 1), 2)


class ScalarLayer(nnx.Module):
    """norm(dropout(memory(gates))). The input and forget gates read silu(convolution(x)), and the other two read x.

    As in saved models, the layer called `fgate` feeds the input gate, and `igate` the forget gate.
    """

    def __init__(self, width: int, place: float, *, dropout: float, rngs: nnx.Rngs) -> None:
        if width % HEADS or width < 2 * HEADS:
            raise ValueError(f"An sLSTM needs an encoder_hidden_size of 8, 12, 16, ..., got {width}.")
        self.conv1d = short_convolution(width, rngs)
        self.fgate, self.igate, self.zgate, self.ogate = (
            BlockDiagonal(width, width // HEADS, small_init(width), bias=False, rngs=rngs) for _ in range(GATES)
        )
        self.slstm_cell = ScalarMemory(width, place)
        self.dropout = Dropout(dropout, rngs=rngs)
        self.group_norm = HeadNorm(width, HEADS)

    def __call__(self, x: jax.Array) -> jax.Array:
        c = jax.nn.silu(self.conv1d(x))
        gates = jnp.concatenate([self.fgate(c), self.igate(c), self.zgate(x), self.ogate(x)], axis=-1)
        return self.group_norm(self.dropout(self.slstm_cell(gates)))


class GatedFeedForward(nnx.Module):
    """down(gelu(a) · b), where (a, b) = up(x)."""

    def __init__(self, width: int, depth: int, *, rngs: nnx.Rngs) -> None:
        self.proj_up, self.proj_down = up_and_down(width, 1.3, depth, bias=False, rngs=rngs)

    def __call__(self, x: jax.Array) -> jax.Array:
        gate, value = jnp.split(self.proj_up(x), 2, axis=-1)
        return self.proj_down(gelu(gate) * value)
