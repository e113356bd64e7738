"""iTransformer (Liu et al., 2024): a transformer encoder in which each whole series is one token."""

import jax
import jax.numpy as jnp
from flax import nnx

from chronax.layers import Dropout, LayerNorm, Linear
from chronax.layers.embeddings import SeriesEmbedding
from chronax.layers.options import at_least
from chronax.layers.transformer import TransEncoderLayer
from chronax.layers.transformer_stacks import TransEncoder
from chronax.models.per_series import PerSeriesModel
from chronax.models.sized import Inputs


class iTransformer(PerSeriesModel):
    """Multivariate windows -> `[B, h, n_series · outputs]`.

    Each future feature of each series is a further token. A series' forecast is a linear map of its own token.
    `d_layers` and `factor` have no effect, as in neuralforecast. `PerSeriesModel` describes the output.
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
        super().__init__(
            h, input_size, outputs, n_series, output_order, dialect, use_norm=use_norm, futr=futr_exog_size
        )
        at_least(1, hidden_size=hidden_size)
        at_least(0, e_layers=e_layers)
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

    def _forecast(self, inputs: Inputs) -> jax.Array:
        y, _, future, _ = inputs
        tokens = self.enc_embedding(y)
        if future is not None:
            features = jax.lax.collapse(jnp.moveaxis(future, 3, 1), 1, 3)
            tokens = jnp.concatenate([tokens, self.futr_dropout(self.futr_embedding(features))], axis=1)
        return self.projector(self.encoder(tokens)[:, : self.n_series]).mT
