"""TimeXer (Wang et al., 2024): patches attend within a series, and its global token attends to all the variables."""

from functools import partial

import jax
import jax.numpy as jnp
from flax import nnx

from chronax.layers import Dropout, LayerNorm, Linear
from chronax.layers.attention import AttentionLayer
from chronax.layers.embeddings import SeriesEmbedding
from chronax.layers.flatten_head import FlattenHead
from chronax.layers.initializers import Normal
from chronax.layers.options import at_least
from chronax.layers.positions import PositionalEmbedding
from chronax.layers.transformer import FeedForwardLayer
from chronax.models.per_series import PerSeriesModel
from chronax.models.sized import Inputs, by_step


class PatchEmbedding(nnx.Module):
    """`[B, L, N]` -> `[B·N, P + 1, D]`: a token for each whole patch of a series, and then its global token."""

    def __init__(self, n_series: int, patch_len: int, hidden_size: int, *, dropout: float, rngs: nnx.Rngs) -> None:
        self.value_embedding = Linear(patch_len, hidden_size, use_bias=False, rngs=rngs)
        self.position_embedding = PositionalEmbedding(hidden_size)
        self.glb_token = nnx.Param(Normal(1.0)(rngs.params(), (n_series, 1, hidden_size)))
        self.dropout = Dropout(dropout, rngs=rngs)

    def __call__(self, y: jax.Array) -> jax.Array:
        patch_len = self.value_embedding.in_features
        count = y.shape[1] // patch_len
        patches = y[:, : count * patch_len].mT.reshape(-1, count, patch_len)
        tokens = self.value_embedding(patches) + self.position_embedding(patches)
        return self.dropout(jnp.concatenate([tokens, jnp.tile(self.glb_token[...], (len(y), 1, 1))], axis=1))


class EncoderLayer(FeedForwardLayer):
    """Self-attention within each series, attention of the global tokens over `variables`, and the feed-forward part.

    Each is added to its input and normalised. Tokens are `[B·N, P + 1, D]`, and `variables` `[B, V, D]`.
    """

    def __init__(self, hidden_size: int, n_heads: int, d_ff: int, *, dropout: float, rngs: nnx.Rngs) -> None:
        super().__init__(hidden_size, d_ff, dropout, "relu", rngs)
        attention = partial(AttentionLayer, hidden_size=hidden_size, n_head=n_heads, factor=None, mask_flag=False)
        self.self_attention, self.cross_attention = (attention(attention_dropout=dropout, rngs=rngs) for _ in range(2))
        self.norm1, self.norm2, self.norm3 = (LayerNorm(hidden_size) for _ in range(3))

    def __call__(self, x: jax.Array, variables: jax.Array) -> jax.Array:
        x = self.norm1(x + self.dropout(self.self_attention(x, x, x, sample_key=None)))
        token = x[:, -1].reshape(len(variables), -1, x.shape[-1])
        token = self.norm2(token + self.dropout(self.cross_attention(token, variables, variables, sample_key=None)))
        x = jnp.concatenate([x[:, :-1], token.reshape(len(x), 1, -1)], axis=1)
        return self.norm3(x + self.feed_forward(x))


class Encoder(nnx.Module):
    """`layers` in turn, then a norm."""

    def __init__(self, layers: list[EncoderLayer], hidden_size: int) -> None:
        self.layers = nnx.List(layers)
        self.norm = LayerNorm(hidden_size)

    def __call__(self, x: jax.Array, variables: jax.Array) -> jax.Array:
        for layer in self.layers:
            x = layer(x, variables)
        return self.norm(x)


class TimeXer(PerSeriesModel):
    """A series' forecast is a linear map of all its tokens. `PerSeriesModel` describes the output.

    The variables are the series themselves and each of their features, one token each. If `patch_len` does not divide
    `input_size`, the last steps are in no patch and are read only through those tokens. `factor` has no effect, as in
    neuralforecast.
    """

    def __init__(
        self,
        h: int,
        input_size: int,
        *,
        n_series: int,
        hist_exog_size: int = 0,
        stat_exog_size: int = 0,
        outputs: int = 1,
        output_order: str = "series",
        patch_len: int = 16,
        hidden_size: int = 512,
        n_heads: int = 8,
        e_layers: int = 2,
        d_ff: int = 2048,
        factor: int = 1,
        dropout: float = 0.1,
        use_norm: bool = True,
        dialect: str = "default",
        rngs: nnx.Rngs,
    ) -> None:
        sizes = {"hist": hist_exog_size, "stat": stat_exog_size}
        super().__init__(h, input_size, outputs, n_series, output_order, dialect, use_norm=use_norm, **sizes)
        at_least(0, e_layers=e_layers)
        if not 1 <= patch_len <= input_size:
            raise ValueError(f"patch_len must be between 1 and input_size={input_size}, got {patch_len}.")
        self.en_embedding = PatchEmbedding(n_series, patch_len, hidden_size, dropout=dropout, rngs=rngs)
        self.ex_embedding = SeriesEmbedding(input_size, hidden_size, dropout=dropout, rngs=rngs)
        layers = [EncoderLayer(hidden_size, n_heads, d_ff, dropout=dropout, rngs=rngs) for _ in range(e_layers)]
        self.encoder = Encoder(layers, hidden_size)
        self.head = FlattenHead((input_size // patch_len + 1) * hidden_size, h * outputs, dropout=dropout, rngs=rngs)

    def _forecast(self, inputs: Inputs) -> jax.Array:
        y, hist, _, stat = inputs
        hist = None if hist is None else jax.lax.collapse(hist.swapaxes(1, 2), 2)
        stat = None if stat is None else jnp.broadcast_to(stat.ravel(), (len(y), stat.size))
        tokens = self.encoder(self.en_embedding(y), self.ex_embedding(by_step(y, hist, stat)))
        return self.head(tokens.reshape(len(y), self.n_series, *tokens.shape[1:])).mT
