"""A transformer's encoder and decoder that split the trend off after every sublayer. Sequences are `[B, L, D]`."""

from collections.abc import Callable, Sequence

import jax
from flax import nnx

from chronax.layers.circular import CircularConv
from chronax.layers.decomposition import SeriesDecomposition
from chronax.layers.linear import Linear
from chronax.layers.norms import LayerNorm
from chronax.layers.transformer import FeedForwardLayer

Mixing = Callable[[jax.Array, jax.Array], jax.Array]  # (x, the sequence that it reads) -> a change of x


class SeasonalNorm(nnx.Module):
    """A layer norm, less its mean over time."""

    def __init__(self, hidden_size: int) -> None:
        self.layernorm = LayerNorm(hidden_size)

    def __call__(self, x: jax.Array) -> jax.Array:
        x = self.layernorm(x)
        return x - x.mean(1, keepdims=True)


class EncoderLayer(FeedForwardLayer):
    """x = seasonal(x + drop(attention(x))), then seasonal(x + feed_forward(x))."""

    def __init__(
        self,
        attention: Mixing,
        *,
        hidden_size: int,
        conv_hidden_size: int,
        window: int,
        dropout: float,
        activation: str,
        rngs: nnx.Rngs,
    ) -> None:
        super().__init__(hidden_size, conv_hidden_size, dropout, activation, rngs, use_bias=False)
        self.attention = attention
        self.decomp1, self.decomp2 = (SeriesDecomposition(window) for _ in range(2))

    def __call__(self, x: jax.Array) -> jax.Array:
        x, _ = self.decomp1(x + self.dropout(self.attention(x, x)))
        return self.decomp2(x + self.feed_forward(x))[0]


class DecoderLayer(FeedForwardLayer):
    """Three residual sublayers. It returns what is seasonal, and the three trends projected to `[B, L, outputs]`."""

    def __init__(
        self,
        self_attention: Mixing,
        cross_attention: Mixing,
        *,
        outputs: int,
        hidden_size: int,
        conv_hidden_size: int,
        window: int,
        dropout: float,
        activation: str,
        rngs: nnx.Rngs,
    ) -> None:
        super().__init__(hidden_size, conv_hidden_size, dropout, activation, rngs, use_bias=False)
        self.self_attention = self_attention
        self.cross_attention = cross_attention
        self.decomp1, self.decomp2, self.decomp3 = (SeriesDecomposition(window) for _ in range(3))
        self.projection = CircularConv(hidden_size, outputs, use_bias=False, rngs=rngs)

    def __call__(self, x: jax.Array, memory: jax.Array) -> tuple[jax.Array, jax.Array]:
        x, first = self.decomp1(x + self.dropout(self.self_attention(x, x)))
        x, second = self.decomp2(x + self.dropout(self.cross_attention(x, memory)))
        x, third = self.decomp3(x + self.feed_forward(x))
        return x, self.projection(first + second + third)


class Encoder(nnx.Module):
    """`layers` in turn, then the norm."""

    def __init__(self, layers: Sequence[EncoderLayer], hidden_size: int) -> None:
        self.attn_layers = nnx.List(layers)
        self.norm = SeasonalNorm(hidden_size)

    def __call__(self, x: jax.Array) -> jax.Array:
        for layer in self.attn_layers:
            x = layer(x)
        return self.norm(x)


class Decoder(nnx.Module):
    """Returns the seasonal forecast, and `trend` with every layer's trend added. Both are `[B, L, outputs]`."""

    def __init__(self, layers: Sequence[DecoderLayer], hidden_size: int, outputs: int, *, rngs: nnx.Rngs) -> None:
        self.layers = nnx.List(layers)
        self.norm = SeasonalNorm(hidden_size)
        self.projection = Linear(hidden_size, outputs, rngs=rngs)

    def __call__(self, x: jax.Array, memory: jax.Array, trend: jax.Array) -> tuple[jax.Array, jax.Array]:
        for layer in self.layers:
            x, found = layer(x, memory)
            trend += found
        return self.projection(self.norm(x)), trend
