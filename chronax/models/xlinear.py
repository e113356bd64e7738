"""XLinear: gates that mix each series with a learned global token, first along time and then across series."""

import jax
import jax.numpy as jnp
from flax import nnx

from chronax.layers import Dropout, Linear
from chronax.layers.activation_layers import Activation
from chronax.layers.initializers import Normal
from chronax.layers.options import at_least
from chronax.layers.revin import RevIN
from chronax.models.per_series import Network, PerSeriesModel
from chronax.models.sized import Inputs


class Gate(nnx.Module):
    """x · sigmoid(MLP(x)), over the last axis."""

    def __init__(self, width: int, hidden_size: int, *, dropout: float, rngs: nnx.Rngs) -> None:
        self.weight = nnx.Sequential(
            Linear(width, hidden_size, rngs=rngs),
            Activation("ReLU"),
            Dropout(dropout, rngs=rngs),
            Linear(hidden_size, width, rngs=rngs),
            Activation("Sigmoid"),
        )

    def __call__(self, x: jax.Array) -> jax.Array:
        return x * self.weight(x)


class XLinear(PerSeriesModel):
    """A series' forecast is a linear map of its gated embedding, its gated global token and its embedded features.

    `PerSeriesModel` describes the output.
    """

    def __init__(
        self,
        h: int,
        input_size: int,
        *,
        n_series: int,
        futr_exog_size: int = 0,
        hist_exog_size: int = 0,
        stat_exog_size: int = 0,
        outputs: int = 1,
        output_order: str = "series",
        hidden_size: int = 128,
        temporal_ff: int = 256,
        channel_ff: int = 8,
        temporal_dropout: float = 0.0,
        channel_dropout: float = 0.0,
        embed_dropout: float = 0.0,
        head_dropout: float = 0.0,
        use_norm: bool = True,
        dialect: str = "default",
        rngs: nnx.Rngs,
    ) -> None:
        sizes = {"futr": futr_exog_size, "hist": hist_exog_size, "stat": stat_exog_size}
        super().__init__(h, input_size, outputs, n_series, output_order, dialect, use_norm=use_norm, **sizes)
        at_least(1, hidden_size=hidden_size, temporal_ff=temporal_ff, channel_ff=channel_ff)

        def embedding(values: int) -> Linear:
            return Linear(values, hidden_size, rngs=rngs)

        self.norm = RevIN(n_series, affine=False)
        self.projection = nnx.Sequential(embedding(input_size), Dropout(embed_dropout, rngs=rngs))
        self.glob_token = nnx.Param(Normal(1.0)(rngs.params(), (1, n_series, hidden_size)))
        self.temporal_gating = Gate(2 * hidden_size, temporal_ff, dropout=temporal_dropout, rngs=rngs)
        self.channel_gating = Gate(2 * n_series, channel_ff, dropout=channel_dropout, rngs=rngs)
        if hist_exog_size:
            self.hist_exog_projection = embedding(hist_exog_size * input_size)
        if futr_exog_size:
            self.futr_exog_projection = embedding(futr_exog_size * (input_size + h))
        if stat_exog_size:
            self.stat_exog_projection = embedding(stat_exog_size)
        width = (2 + sum(map(bool, sizes.values()))) * hidden_size
        self.head = nnx.Sequential(Dropout(head_dropout, rngs=rngs), Linear(width, h * outputs, rngs=rngs))

    def _normalised(self, network: Network, y: jax.Array) -> jax.Array:
        return self.norm.around(network, y)

    def _forecast(self, inputs: Inputs) -> jax.Array:
        y, hist, futr, stat = inputs
        series = self.projection(y.mT)
        token = jnp.broadcast_to(self.glob_token[...], series.shape)
        own, token = jnp.split(self.temporal_gating(jnp.concatenate([series, token], axis=-1)), 2, axis=-1)
        token = self.channel_gating(jnp.concatenate([series, token], axis=1).mT).mT[:, self.n_series :]
        parts = [own, token]
        if hist is not None:
            parts.append(self.hist_exog_projection(jax.lax.collapse(hist, 1, 3).mT))
        if futr is not None:
            parts.append(self.futr_exog_projection(jax.lax.collapse(futr, 1, 3).mT))
        if stat is not None:
            parts.append(jnp.broadcast_to(self.stat_exog_projection(stat), series.shape))
        return self.head(jnp.concatenate(parts, axis=-1)).mT
