"""The mLSTM, whose memory is a matrix. It has no recurrent weights, so all steps are computed at once."""

import math

import jax
import jax.numpy as jnp
from flax import nnx

from chronax.layers import Dropout, Linear
from chronax.layers.dot_product import dot_scores, weighted_values
from chronax.layers.initializers import Normal
from chronax.models.xlstm.parts import HEADS, BlockDiagonal, HeadNorm, short_convolution, small_init, up_and_down


class MatrixMemory(nnx.Module):
    """h[t] = norm(Σ C[t, s] · v[s] / max(|Σ C[t, s]|, 1)) over s ≤ t, for each head of `[B, T, D]`.

    C[t, s] = q[t] · k[s] / sqrt(E) · exp(input gate[s]) · Π sigmoid(forget gate[r]), over s < r ≤ t.
    """

    def __init__(self, width: int, *, rngs: nnx.Rngs) -> None:
        self.igate, self.fgate = (Linear(3 * width, HEADS, init=Normal(0.0), rngs=rngs) for _ in range(2))
        self.igate.bias = nnx.Param(Normal(0.1)(rngs.params(), (HEADS,)))
        self.fgate.bias = nnx.Param(jnp.linspace(3, 6, HEADS, dtype=jnp.float32))
        self.outnorm = HeadNorm(width, HEADS)

    def __call__(self, q: jax.Array, k: jax.Array, v: jax.Array) -> jax.Array:
        joined = jnp.concatenate([q, k, v], axis=-1)
        kept = jax.nn.log_sigmoid(self.fgate(joined)).cumsum(1).mT
        log_gates = kept[..., None] - kept[..., None, :] + self.igate(joined).mT[..., None, :]
        log_gates = jnp.where(jnp.tri(q.shape[1], dtype=bool), log_gates, -jnp.inf)
        largest = log_gates.max(-1, keepdims=True)  # taken out of both sides of the ratio, so that nothing overflows
        q, k, v = (x.reshape(*x.shape[:2], HEADS, -1) for x in (q, k, v))
        scores = dot_scores(q, k / math.sqrt(k.shape[-1])) * jnp.exp(log_gates - largest)
        total = jnp.maximum(jnp.abs(scores.sum(-1, keepdims=True)), jnp.exp(-largest))
        return self.outnorm(jax.lax.collapse(weighted_values(scores / (total + 1e-6), v), 2))


class MatrixLayer(nnx.Module):
    """down((memory(q(c), k(c), v(x)) + skip · c) · silu(z)), where (x, z) = up(input) and c = silu(convolution(x))."""

    def __init__(self, width: int, depth: int, *, bias: bool, dropout: float, rngs: nnx.Rngs) -> None:
        self.proj_up, self.proj_down = up_and_down(width, 2, depth, bias=bias, rngs=rngs)
        inner = self.proj_down.in_features
        self.conv1d = short_convolution(inner, rngs)
        self.q_proj, self.k_proj, self.v_proj = (
            BlockDiagonal(inner, 4, small_init(width), bias=bias, rngs=rngs) for _ in range(3)
        )
        self.mlstm_cell = MatrixMemory(inner, rngs=rngs)
        self.learnable_skip = nnx.Param(jnp.ones(inner, jnp.float32))
        self.dropout = Dropout(dropout, rngs=rngs)

    def __call__(self, inputs: jax.Array) -> jax.Array:
        x, z = jnp.split(self.proj_up(inputs), 2, axis=-1)
        c = jax.nn.silu(self.conv1d(x))
        h = self.mlstm_cell(self.q_proj(c), self.k_proj(c), self.v_proj(x)) + self.learnable_skip[...] * c
        return self.dropout(self.proj_down(h * jax.nn.silu(z)))
