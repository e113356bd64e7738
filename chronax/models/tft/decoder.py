"""Attention over the encoded steps."""

import jax
import jax.numpy as jnp
from flax import nnx

from chronax.layers import Dropout, LayerNorm, Linear
from chronax.layers.dot_product import attention_weights
from chronax.models.tft.gates import EPSILON, GLU, GRN


class InterpretableAttention(nnx.Module):
    """Causal attention whose heads share their values: W · meanₕ(softmax(QₕKₕᵀ / √d)) · V.

    `[B, T, H]` -> the result `[B, T, H]` and the weights `[B, heads, T, T]`.
    """

    computed_constants = ("_mask",)

    def __init__(self, hidden_size: int, n_head: int, *, attn_dropout: float, dropout: float, rngs: nnx.Rngs) -> None:
        if hidden_size % n_head:
            raise ValueError(f"hidden_size must be a multiple of n_head={n_head}, got {hidden_size}.")
        self.n_head, self.d_head = n_head, hidden_size // n_head
        self.qkv_linears = Linear(hidden_size, 2 * hidden_size + self.d_head, use_bias=False, rngs=rngs)
        self.attn_dropout = Dropout(attn_dropout, rngs=rngs)
        self.out_proj = Linear(self.d_head, hidden_size, use_bias=False, rngs=rngs)
        self.out_dropout = Dropout(dropout, rngs=rngs)

    def __call__(self, x: jax.Array) -> tuple[jax.Array, jax.Array]:
        batch, steps, width = x.shape
        *projections, values = jnp.split(self.qkv_linears(x), [width, 2 * width], axis=-1)
        queries, keys = (part.reshape(batch, steps, self.n_head, self.d_head) for part in projections)
        weights = self.attn_dropout(attention_weights(queries, keys, causal=True))
        return self.out_dropout(self.out_proj(weights.mean(axis=1) @ values)), weights


class FusionDecoder(nnx.Module):
    """Enriches `[B, L + h, H]` with the static context, attends, and refines the last h steps.

    Returns those, `[B, h, H]`, and the attention weights.
    """

    def __init__(
        self,
        h: int,
        hidden_size: int,
        n_head: int,
        *,
        attn_dropout: float,
        dropout: float,
        activation: str,
        rngs: nnx.Rngs,
    ) -> None:
        self.h, width = h, hidden_size
        self.enrichment_grn = GRN(width, width, context=True, dropout=dropout, activation=activation, rngs=rngs)
        self.attention = InterpretableAttention(width, n_head, attn_dropout=attn_dropout, dropout=dropout, rngs=rngs)
        self.attention_gate = GLU(width, width, rngs=rngs)
        self.attention_ln = LayerNorm(width, epsilon=EPSILON)
        self.positionwise_grn = GRN(width, width, dropout=dropout, activation=activation, rngs=rngs)
        self.decoder_gate = GLU(width, width, rngs=rngs)
        self.decoder_ln = LayerNorm(width, epsilon=EPSILON)

    def __call__(self, features: jax.Array, context: jax.Array) -> tuple[jax.Array, jax.Array]:
        enriched = self.enrichment_grn(features, context)
        attended, weights = self.attention(enriched)
        features, enriched, attended = (x[:, -self.h :] for x in (features, enriched, attended))
        x = self.positionwise_grn(self.attention_ln(enriched + self.attention_gate(attended)))
        return self.decoder_ln(features + self.decoder_gate(x)), weights
