"""iTransformer (Liu et al., 2024): a transformer encoder in which each whole series is one token."""

import jax
import jax.numpy as jnp
from flax import nnx

from chronax.layers import Dropout, LayerNorm, Linear
from chronax.layers.options import at_least
from chronax.layers.revin import window_statistics
from chronax.layers.transformer import TransEncoderLayer
from chronax.layers.transformer_stacks import TransEncoder
from chronax.models.base import ForecastModel, Options
from chronax.models.columns import SCRAMBLED, columns, writes_by_series
from chronax.models.inputs import exogenous, read
from chronax.models.windows import Windows


class SeriesEmbedding(nnx.Module):
    """One token for each series: `[B, L, N]` -> `[B, N, D]`."""

    def __init__(self, length: int, hidden_size: int, *, dropout: float, rngs: nnx.Rngs) -> None:
        self.value_embedding = Linear(length, hidden_size, rngs=rngs)
        self.dropout = Dropout(dropout, rngs=rngs)

    def __call__(self, y: jax.Array) -> jax.Array:
        return self.dropout(self.value_embedding(y.mT))


class iTransformer(ForecastModel):
    """Multivariate windows -> `[B, h, n_series · outputs]`.

    Each future feature of each series is a further token. A series' forecast is a linear map of its own token.
    `d_layers` and `factor` have no effect, as in neuralforecast.

    `output_order` is how the loss reads the columns: "series" for quantiles and mixtures, "parameter" for a
    distribution. The "neuralforecast" dialect writes the columns in parameter order whatever the loss.
    """

    def __init__(
        self,
        h: int,
        input_size: int,
        *,
        n_series: int,
        futr_exog_size: int = 0,
        outputs: int = 1,
        output_order: str = "series",
        hidden_size: int = 512,
        n_heads: int = 8,
        e_layers: int = 2,
        d_layers: int = 1,
        d_ff: int = 2048,
        factor: int = 1,
        dropout: float = 0.1,
        use_norm: bool = True,
        dialect: str = "default",
        rngs: nnx.Rngs,
    ) -> None:
        at_least(1, h=h, input_size=input_size, n_series=n_series, outputs=outputs, hidden_size=hidden_size)
        at_least(0, futr_exog_size=futr_exog_size, e_layers=e_layers)
        self.h, self.input_size, self.n_series, self.futr_exog_size = h, input_size, n_series, futr_exog_size
        self.use_norm = use_norm
        self.by_series = writes_by_series(output_order, dialect)

        self.enc_embedding = SeriesEmbedding(input_size, hidden_size, dropout=dropout, rngs=rngs)
        if futr_exog_size:
            self.futr_embedding = Linear(input_size + h, hidden_size, rngs=rngs)
            self.futr_dropout = Dropout(dropout, rngs=rngs)
        layers = [
            TransEncoderLayer(
                hidden_size=hidden_size, n_head=n_heads, conv_hidden_size=d_ff, factor=None, dropout=dropout, rngs=rngs
            )
            for _ in range(e_layers)
        ]
        self.encoder = TransEncoder(layers, norm=LayerNorm(hidden_size))
        self.projector = Linear(hidden_size, h * outputs, rngs=rngs)

    @classmethod
    def upstream_bugs(cls, options: Options) -> list[str]:
        return [SCRAMBLED]

    def __call__(self, windows: Windows) -> jax.Array:
        y = read(windows, "insample_y", None, self.input_size, self.n_series)
        future = exogenous(windows, "futr_exog", len(y), self.futr_exog_size, self.input_size + self.h, self.n_series)
        if self.use_norm:
            statistics = window_statistics(y)
            forecast = statistics.restore(self._forecast(statistics.remove(y), future))
        else:
            forecast = self._forecast(y, future)
        return columns(forecast, self.h, by_series=self.by_series)

    def _forecast(self, y: jax.Array, future: jax.Array | None) -> jax.Array:
        tokens = self.enc_embedding(y)
        if future is not None:
            features = jax.lax.collapse(jnp.moveaxis(future, 3, 1), 1, 3)
            tokens = jnp.concatenate([tokens, self.futr_dropout(self.futr_embedding(features))], axis=1)
        return self.projector(self.encoder(tokens)[:, : self.n_series]).mT
