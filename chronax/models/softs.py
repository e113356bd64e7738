"""SOFTS (Han et al., 2024) and SOFTSSharp: series exchange information through one pooled core, not by attention."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
from flax import nnx

from chronax.layers import Dropout, Linear
from chronax.layers.activations import gelu
from chronax.layers.dot_product import softmax
from chronax.layers.embeddings import SeriesEmbedding
from chronax.layers.modes import Modal
from chronax.layers.options import at_least
from chronax.layers.positions import sinusoid_position_embedding
from chronax.layers.transformer import PostNormLayer
from chronax.models.per_series import PerSeriesModel
from chronax.models.sized import Inputs, by_step


class Star(Modal):
    """MLP(x, core) on `[B, N, D]`, where the core pools another MLP's results over the series.

    Each feature is pooled with the softmax of its own values: in training by drawing one series, and otherwise by
    taking the mean.
    """

    def __init__(self, hidden_size: int, d_core: int, *, dropout: float = 0.0, rngs: nnx.Rngs) -> None:
        super().__init__()
        self.gen1 = Linear(hidden_size, hidden_size, rngs=rngs)
        self.gen2 = Linear(hidden_size, d_core, rngs=rngs)
        self.gen3 = Linear(hidden_size + d_core, hidden_size, rngs=rngs)
        self.gen4 = Linear(hidden_size, hidden_size, rngs=rngs)
        self.dropout1, self.dropout2, self.dropout3 = (Dropout(dropout, rngs=rngs) for _ in range(3))
        self.rngs = rngs.dropout.fork()

    def __call__(self, x: jax.Array) -> jax.Array:
        core = self._pool(self.gen2(self.dropout1(gelu(self.gen1(x)))).mT)
        copies = self.dropout2(core[:, None].repeat(x.shape[1], axis=1))
        return self.gen4(self.dropout3(gelu(self.gen3(by_step(x, copies)))))

    def _pool(self, values: jax.Array) -> jax.Array:
        if self.deterministic:
            return (softmax(values) * values).sum(-1)
        return jnp.take_along_axis(values, jax.random.categorical(self.rngs(), values)[..., None], axis=-1)[..., 0]


class SeriesPositions(nnx.Module):
    """x + scale · the sinusoidal code of each series' place in `[B, N, D]`."""

    computed_constants = ("position_embedding",)

    def __call__(self, x: jax.Array, scale: jax.Array) -> jax.Array:
        return x + scale * sinusoid_position_embedding(*x.shape[1:], dtype=x.dtype)


class SharpStar(Star):
    """A `Star` that adds a position code first: in training with probability `keep`, and otherwise that share of it."""

    def __init__(self, hidden_size: int, d_core: int, *, dropout: float, keep: float, rngs: nnx.Rngs) -> None:
        super().__init__(hidden_size, d_core, dropout=dropout, rngs=rngs)
        self.keep = keep
        self.positional_embedding = SeriesPositions()
        self.pe_scale = nnx.Param(jnp.ones((), jnp.float32))

    def __call__(self, x: jax.Array) -> jax.Array:
        share = self.keep if self.deterministic else jax.random.uniform(self.rngs(), (1,), x.dtype) < self.keep
        return super().__call__(self.positional_embedding(x, share * self.pe_scale[...]))


class StarLayer(PostNormLayer):
    """A transformer's encoder layer with a `Star` in place of attention."""

    def __init__(self, star: Star, hidden_size: int, d_ff: int, *, dropout: float, rngs: nnx.Rngs) -> None:
        super().__init__(hidden_size, d_ff, dropout, "gelu", rngs)
        self.attention = star

    def __call__(self, x: jax.Array) -> jax.Array:
        return self.add_and_norm(x, self.attention(x))


class Encoder(nnx.Module):
    """`layers` in turn."""

    def __init__(self, layers: list[StarLayer]) -> None:
        self.attn_layers = nnx.List(layers)

    def __call__(self, x: jax.Array) -> jax.Array:
        for layer in self.attn_layers:
            x = layer(x)
        return x


class StarForecaster(PerSeriesModel):
    """Each series is one token, and its forecast is a linear map of that token after the encoder."""

    def _add_layers(
        self, star: Callable[[], Star], hidden_size: int, e_layers: int, d_ff: int, dropout: float, rngs: nnx.Rngs
    ) -> None:
        at_least(0, e_layers=e_layers)
        self.enc_embedding = SeriesEmbedding(self.input_size, hidden_size, dropout=dropout, rngs=rngs)
        layers = [StarLayer(star(), hidden_size, d_ff, dropout=dropout, rngs=rngs) for _ in range(e_layers)]
        self.encoder = Encoder(layers)
        self.projection = Linear(hidden_size, self.h * self.outputs, rngs=rngs)

    def _forecast(self, inputs: Inputs) -> jax.Array:
        return self.projection(self.encoder(self.enc_embedding(inputs.y))).mT


class SOFTS(StarForecaster):
    """`e_layers` layers whose core is `d_core` wide. `PerSeriesModel` describes the output."""

    def __init__(
        self,
        h: int,
        input_size: int,
        *,
        n_series: int,
        outputs: int = 1,
        output_order: str = "series",
        hidden_size: int = 512,
        d_core: int = 512,
        e_layers: int = 2,
        d_ff: int = 2048,
        dropout: float = 0.1,
        use_norm: bool = True,
        dialect: str = "default",
        rngs: nnx.Rngs,
    ) -> None:
        super().__init__(h, input_size, outputs, n_series, output_order, dialect, use_norm=use_norm)
        at_least(1, hidden_size=hidden_size, d_core=d_core, d_ff=d_ff)
        self._add_layers(lambda: Star(hidden_size, d_core, rngs=rngs), hidden_size, e_layers, d_ff, dropout, rngs)


class SOFTSSharp(StarForecaster):
    """`SOFTS` with dropout around each core, and a position code that each layer keeps with `pe_keep_prob`."""

    def __init__(
        self,
        h: int,
        input_size: int,
        *,
        n_series: int,
        outputs: int = 1,
        output_order: str = "series",
        hidden_size: int = 512,
        d_core: int = 512,
        e_layers: int = 2,
        d_ff: int = 2048,
        dropout: float = 0.1,
        pe_keep_prob: float = 0.5,
        use_norm: bool = True,
        dialect: str = "default",
        rngs: nnx.Rngs,
    ) -> None:
        super().__init__(h, input_size, outputs, n_series, output_order, dialect, use_norm=use_norm)
        at_least(1, hidden_size=hidden_size, d_core=d_core, d_ff=d_ff)
        if not 0 <= pe_keep_prob <= 1:
            raise ValueError(f"pe_keep_prob must be between 0 and 1, got {pe_keep_prob}.")

        def star() -> SharpStar:
            return SharpStar(hidden_size, d_core, dropout=dropout, keep=pe_keep_prob, rngs=rngs)

        self._add_layers(star, hidden_size, e_layers, d_ff, dropout, rngs)
