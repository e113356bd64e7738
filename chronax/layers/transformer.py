"""Post-norm transformer layers. `deterministic=None` follows `.train()` and `.eval()`."""

from functools import partial

import jax
from flax import nnx

from chronax.layers import activations
from chronax.layers.attention import AttentionLayer
from chronax.layers.dropout import Dropout
from chronax.layers.linear import Linear
from chronax.layers.norms import LayerNorm


class FeedForwardLayer(nnx.Module):
    """A base class with the part that ends every layer: drop(conv2(drop(act(conv1(x))))), applied to each step.

    `conv1` and `conv2` stand for upstream's 1-tap convolutions. A `conv_hidden_size` of `None` means 4·D.
    """

    def __init__(
        self,
        hidden_size: int,
        conv_hidden_size: int | None,
        dropout: float,
        activation: str,
        rngs: nnx.Rngs,
        *,
        use_bias: bool = True,
    ) -> None:
        width = 4 * hidden_size if conv_hidden_size is None else conv_hidden_size
        if min(hidden_size, width) < 1:
            raise ValueError(f"hidden_size and conv_hidden_size must be at least 1, got {hidden_size} and {width}.")
        self.activation = activations.activation(activation)
        self.conv1 = Linear(hidden_size, width, use_bias=use_bias, rngs=rngs)
        self.conv2 = Linear(width, hidden_size, use_bias=use_bias, rngs=rngs)
        self.dropout = Dropout(dropout, rngs=rngs)

    def feed_forward(self, x: jax.Array, deterministic: bool | None = None) -> jax.Array:
        hidden = self.dropout(self.activation(self.conv1(x)), deterministic=deterministic)
        return self.dropout(self.conv2(hidden), deterministic=deterministic)


class PostNormLayer(FeedForwardLayer):
    """A base class with all of an encoder layer but its attention."""

    def __init__(
        self, hidden_size: int, conv_hidden_size: int | None, dropout: float, activation: str, rngs: nnx.Rngs
    ) -> None:
        super().__init__(hidden_size, conv_hidden_size, dropout, activation, rngs)
        self.norm1 = LayerNorm(hidden_size)
        self.norm2 = LayerNorm(hidden_size)

    def add_and_norm(self, x: jax.Array, attended: jax.Array, deterministic: bool | None = None) -> jax.Array:
        x = self.norm1(x + self.dropout(attended, deterministic=deterministic))
        return self.norm2(x + self.feed_forward(x, deterministic))


class TransEncoderLayer(PostNormLayer):
    """x = norm1(x + drop(attention(x))), then norm2(x + feed_forward(x)), on `[B, L, D]`.

    `factor=None` gives full attention, with `dropout` on its weights too. `interleave_heads` is `AttentionLayer`'s.
    """

    def __init__(
        self,
        *,
        hidden_size: int,
        n_head: int,
        conv_hidden_size: int | None,
        factor: int | None,
        dropout: float,
        activation: str = "gelu",
        rngs: nnx.Rngs,
        interleave_heads: bool = False,
    ) -> None:
        super().__init__(hidden_size, conv_hidden_size, dropout, activation, rngs)
        attention = partial(AttentionLayer, hidden_size=hidden_size, n_head=n_head, attention_dropout=dropout)
        self.attention = attention(factor=factor, mask_flag=False, interleave_heads=interleave_heads, rngs=rngs)

    def __call__(self, x: jax.Array, *, sample_key: jax.Array | None, deterministic: bool | None) -> jax.Array:
        attended = self.attention(x, x, x, sample_key=sample_key, deterministic=deterministic)
        return self.add_and_norm(x, attended, deterministic)


class TransDecoderLayer(FeedForwardLayer):
    """Masked self-attention, attention over `cross` and the feed-forward part, each added to `x` and normalised.

    `x` and the result are `[B, L, D]`, and `cross` is `[B, S, D]`. `factor=None` makes both attentions full, with
    `dropout` on their weights too.

    Args:
        causal: whether self-attention is masked.
        full_cross_attention: whether cross-attention is full, whatever the `factor`.
        interleave_self, interleave_cross: `AttentionLayer`'s `interleave_heads`, for each attention.
    """

    def __init__(
        self,
        *,
        hidden_size: int,
        n_head: int,
        conv_hidden_size: int | None,
        factor: int | None,
        dropout: float,
        activation: str = "gelu",
        rngs: nnx.Rngs,
        causal: bool = True,
        full_cross_attention: bool = False,
        interleave_self: bool = False,
        interleave_cross: bool = False,
    ) -> None:
        super().__init__(hidden_size, conv_hidden_size, dropout, activation, rngs)
        attention = partial(AttentionLayer, hidden_size=hidden_size, n_head=n_head, attention_dropout=dropout)
        self.self_attention = attention(factor=factor, mask_flag=causal, interleave_heads=interleave_self, rngs=rngs)
        self.cross_attention = attention(
            factor=None if full_cross_attention else factor,
            mask_flag=False,
            interleave_heads=interleave_cross,
            rngs=rngs,
        )
        self.norm1 = LayerNorm(hidden_size)
        self.norm2 = LayerNorm(hidden_size)
        self.norm3 = LayerNorm(hidden_size)

    def __call__(
        self,
        x: jax.Array,
        cross: jax.Array,
        *,
        self_key: jax.Array | None,
        cross_key: jax.Array | None,
        deterministic: bool | None,
    ) -> jax.Array:
        attended = self.self_attention(x, x, x, sample_key=self_key, deterministic=deterministic)
        x = self.norm1(x + self.dropout(attended, deterministic=deterministic))
        attended = self.cross_attention(x, cross, cross, sample_key=cross_key, deterministic=deterministic)
        x = self.norm2(x + self.dropout(attended, deterministic=deterministic))
        return self.norm3(x + self.feed_forward(x, deterministic))
