"""Embeddings that turn a series and its time marks into a transformer's input."""

import math

import jax
from flax import nnx

from chronax.layers.circular import TAPS, CircularConv
from chronax.layers.dropout import Dropout
from chronax.layers.initializers import Normal
from chronax.layers.linear import Linear
from chronax.layers.options import at_least
from chronax.layers.positions import PositionalEmbedding
from chronax.layers.sequences import check_sequence
from chronax.layers.time_tables import TemporalEmbedding

EMBEDS = ("timeF", "fixed", "learned")


class TokenEmbedding(nnx.Module):
    """A circular 3-tap convolution from `[B, L, c_in]` to `[B, L, D]`, whose weights start as N(0, 2 / (3·c_in))."""

    def __init__(self, c_in: int, hidden_size: int, *, rngs: nnx.Rngs, use_bias: bool = False) -> None:
        at_least(1, c_in=c_in, hidden_size=hidden_size)
        init = Normal(math.sqrt(2 / (TAPS * c_in)))
        self.tokenConv = CircularConv(c_in, hidden_size, use_bias=use_bias, kernel_init=init, rngs=rngs)

    def __call__(self, x: jax.Array) -> jax.Array:
        return self.tokenConv(x)


class TimeFeatureEmbedding(nnx.Module):
    """A linear map from `[B, L, input_size]` to `[B, L, D]`."""

    def __init__(self, input_size: int, hidden_size: int, *, rngs: nnx.Rngs, use_bias: bool = False) -> None:
        at_least(1, input_size=input_size, hidden_size=hidden_size)
        self.embed = Linear(input_size, hidden_size, use_bias=use_bias, rngs=rngs)

    def __call__(self, x: jax.Array) -> jax.Array:
        check_sequence("The marks", x, self.embed.in_features)
        return self.embed(x)


class SeriesEmbedding(nnx.Module):
    """One token for each series: `[B, L, N]` -> `[B, N, D]`."""

    def __init__(self, length: int, hidden_size: int, *, dropout: float, rngs: nnx.Rngs) -> None:
        self.value_embedding = Linear(length, hidden_size, rngs=rngs)
        self.dropout = Dropout(dropout, rngs=rngs)

    def __call__(self, y: jax.Array) -> jax.Array:
        return self.dropout(self.value_embedding(y.mT))


class DataEmbedding(nnx.Module):
    """dropout(token(x) + position + time(x_mark)), from `[B, L, c_in]` and `[B, L, exog_input_size]` to `[B, L, D]`.

    With `exog_input_size == 0` there is no time term, and `x_mark` may be `None`.

    Args:
        pos_embedding: whether the position code is added.
        use_bias: whether the token and linear time embeddings have a bias.
        embed: `"timeF"` maps real marks linearly; `"fixed"` and `"learned"` look whole numbers up in tables.
    """

    def __init__(
        self,
        *,
        c_in: int,
        exog_input_size: int,
        hidden_size: int,
        dropout: float,
        rngs: nnx.Rngs,
        pos_embedding: bool = True,
        use_bias: bool = False,
        embed: str = "timeF",
    ) -> None:
        if embed not in EMBEDS:
            raise ValueError(f"embed must be one of {list(EMBEDS)}, got {embed!r}.")
        at_least(0, exog_input_size=exog_input_size)
        self.exog_input_size = exog_input_size
        self.value_embedding = TokenEmbedding(c_in, hidden_size, use_bias=use_bias, rngs=rngs)
        self.position_embedding = PositionalEmbedding(hidden_size) if pos_embedding else None
        self.temporal_embedding: TemporalEmbedding | TimeFeatureEmbedding | None
        if embed != "timeF":
            learned = embed == "learned"
            self.temporal_embedding = TemporalEmbedding(exog_input_size, hidden_size, learned=learned, rngs=rngs)
        elif exog_input_size:
            self.temporal_embedding = TimeFeatureEmbedding(exog_input_size, hidden_size, use_bias=use_bias, rngs=rngs)
        else:
            self.temporal_embedding = None
        self.dropout = Dropout(dropout, rngs=rngs)

    def __call__(self, x: jax.Array, x_mark: jax.Array | None, deterministic: bool | None) -> jax.Array:
        embedded = self.value_embedding(x)
        if self.position_embedding is not None:
            embedded = embedded + self.position_embedding(embedded)
        if self.temporal_embedding is not None:
            expected = (*x.shape[:2], self.exog_input_size)
            if x_mark is None or x_mark.shape != expected:
                raise ValueError(
                    f"With exog_input_size={self.exog_input_size}, an input of {x.shape} needs marks of {expected}, "
                    f"got {None if x_mark is None else x_mark.shape}. Pass them, or build with exog_input_size=0."
                )
            embedded = embedded + self.temporal_embedding(x_mark)
        return self.dropout(embedded, deterministic=deterministic)
