"""PatchTST's encoder: batch normalisation, and attention scores that each layer adds to those of the one before."""

from collections.abc import Sequence

import jax
import jax.numpy as jnp
from flax import nnx

from chronax.layers import BatchNorm, Constant, Dropout, Linear, activations
from chronax.layers.dot_product import attention_weights, dot_scores, softmax, weighted_values


class ResidualAttention(nnx.Module):
    """scores = q·k · scale + previous, and dropout(softmax(scores)) · v. q, k and v are `[B, P, H, E]`.

    It returns the result, the weights and the scores, the last two as `[B, H, P, P]`.
    """

    def __init__(self, head_size: int, *, dropout: float, rngs: nnx.Rngs) -> None:
        self.scale = Constant(jnp.asarray(head_size**-0.5, jnp.float32))
        self.attn_dropout = Dropout(dropout, rngs=rngs)

    def __call__(self, q: jax.Array, k: jax.Array, v: jax.Array, previous: jax.Array | None) -> tuple[jax.Array, ...]:
        scores = dot_scores(q, k) * self.scale[...]
        if previous is not None:
            scores += previous
        weights = self.attn_dropout(softmax(scores))
        return weighted_values(weights, v), weights, scores


class PlainAttention(nnx.Module):
    """dropout(softmax(q·k / sqrt(E))) · v, alone in a tuple. With `drops_in_eval`, the dropout is on in every mode."""

    computed_constants = ("scale",)

    def __init__(self, *, dropout: float, drops_in_eval: bool, rngs: nnx.Rngs) -> None:
        self.drops_in_eval = drops_in_eval
        self.weight_dropout = Dropout(dropout, rngs=rngs)

    def __call__(self, q: jax.Array, k: jax.Array, v: jax.Array, previous: object) -> tuple[jax.Array, ...]:
        weights = attention_weights(q, k, causal=False)
        weights = self.weight_dropout(weights, deterministic=False if self.drops_in_eval else None)
        return (weighted_values(weights, v),)


class SelfAttention(nnx.Module):
    """Projections around `attention`, on `[B, P, D]`. Whatever else `attention` returns follows the result."""

    def __init__(
        self, attention: ResidualAttention | PlainAttention, width: int, n_heads: int, *, dropout: float, rngs: nnx.Rngs
    ) -> None:
        self.n_heads = n_heads
        self.W_Q = Linear(width, width, rngs=rngs)
        self.W_K = Linear(width, width, rngs=rngs)
        self.W_V = Linear(width, width, rngs=rngs)
        self.sdp_attn = attention
        self.to_out = nnx.Sequential(Linear(width, width, rngs=rngs), Dropout(dropout, rngs=rngs))

    def __call__(self, x: jax.Array, previous: jax.Array | None = None) -> tuple[jax.Array, ...]:
        heads = (*x.shape[:2], self.n_heads, x.shape[2] // self.n_heads)
        q, k, v = (project(x).reshape(heads) for project in (self.W_Q, self.W_K, self.W_V))
        context, *others = self.sdp_attn(q, k, v, previous)
        return self.to_out(context.reshape(x.shape)), *others


class EncoderLayer(nnx.Module):
    """Attention, then a feed-forward network, on `[B, P, D]`. It returns the result and any scores to hand on.

    Each of the two is norm(x + f(x)), or with `pre_norm` z + f(z) for z = norm(x).
    """

    def __init__(
        self,
        attention: SelfAttention,
        width: int,
        linear_hidden_size: int,
        *,
        dropout: float,
        activation: str,
        pre_norm: bool,
        rngs: nnx.Rngs,
    ) -> None:
        self.pre_norm = pre_norm
        self.self_attn = attention
        self.dropout_attn = Dropout(dropout, rngs=rngs)
        self.norm_attn = _batch_norm(width)
        self.ff = nnx.Sequential(
            Linear(width, linear_hidden_size, rngs=rngs),
            activations.activation(activation),
            Dropout(dropout, rngs=rngs),
            Linear(linear_hidden_size, width, rngs=rngs),
        )
        self.dropout_ffn = Dropout(dropout, rngs=rngs)
        self.norm_ffn = _batch_norm(width)

    def __call__(self, x: jax.Array, previous: jax.Array | None = None) -> tuple[jax.Array, jax.Array | None]:
        first, middle, last = (
            (self.norm_attn, self.norm_ffn, _unchanged)
            if self.pre_norm
            else (_unchanged, self.norm_attn, self.norm_ffn)
        )
        x = first(x)
        attended, *others = self.self_attn(x, previous)
        x = middle(x + self.dropout_attn(attended))
        return last(x + self.dropout_ffn(self.ff(x))), others[-1] if others else None


class Encoder(nnx.Module):
    """`layers` in turn, on `[B, P, D]`."""

    def __init__(self, layers: Sequence[EncoderLayer]) -> None:
        self.layers = nnx.List(layers)

    def __call__(self, x: jax.Array) -> jax.Array:
        scores = None
        for layer in self.layers:
            x, scores = layer(x, scores)
        return x


def _batch_norm(width: int) -> nnx.Sequential:
    """The norm is item 1 because neuralforecast saves it there, after a transposition that is not needed here."""
    return nnx.Sequential(_unchanged, BatchNorm(width))


def _unchanged(x: jax.Array) -> jax.Array:
    return x
