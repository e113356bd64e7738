"""TiDE (Das et al., 2023): an encoder and a decoder made of residual dense blocks."""

from dataclasses import dataclass
from itertools import pairwise

import jax
from flax import nnx

from chronax.layers import Dropout, LayerNorm, Linear
from chronax.layers.options import at_least
from chronax.models.base import Options
from chronax.models.dialects import dialect_named
from chronax.models.sized import SizedModel, by_step, flattened
from chronax.models.windows import Windows


@dataclass(frozen=True)
class Dialect:
    narrowest_norm: int
    """The fewest values that a block normalises. A layer norm of one value returns its bias, whatever the input."""


DIALECTS = {"default": Dialect(narrowest_norm=2), "neuralforecast": Dialect(narrowest_norm=1)}


class ResidualBlock(nnx.Module):
    """norm(skip(x) + dropout(dense(relu(dense(x))))), over the last axis."""

    def __init__(
        self, in_features: int, hidden_size: int, out_features: int, *, dropout: float, norm: bool, rngs: nnx.Rngs
    ) -> None:
        self.lin1 = Linear(in_features, hidden_size, rngs=rngs)
        self.lin2 = Linear(hidden_size, out_features, rngs=rngs)
        self.drop = Dropout(dropout, rngs=rngs)
        self.skip = Linear(in_features, out_features, rngs=rngs)
        self.norm = LayerNorm(out_features) if norm else None

    def __call__(self, x: jax.Array) -> jax.Array:
        x = self.drop(self.lin2(jax.nn.relu(self.lin1(x)))) + self.skip(x)
        return x if self.norm is None else self.norm(x)


class TiDE(SizedModel):
    """Univariate windows -> `[B, h, outputs]`.

    Each step's features are projected to `temporal_width`. The dense encoder and decoder turn the whole window into a
    vector for each forecast step, which the temporal decoder reads with that step's future features. A linear map of
    the target is added.

    A block with one output has no layer norm. In the "neuralforecast" dialect it has, so with `layernorm` and one
    output the forecast is only the linear map plus a constant.
    """

    def __init__(
        self,
        h: int,
        input_size: int,
        *,
        futr_exog_size: int = 0,
        hist_exog_size: int = 0,
        stat_exog_size: int = 0,
        outputs: int = 1,
        hidden_size: int = 512,
        decoder_output_dim: int = 32,
        temporal_decoder_dim: int = 128,
        dropout: float = 0.3,
        layernorm: bool = True,
        num_encoder_layers: int = 1,
        num_decoder_layers: int = 1,
        temporal_width: int = 4,
        dialect: str = "default",
        rngs: nnx.Rngs,
    ) -> None:
        super().__init__(h, input_size, outputs, futr=futr_exog_size, hist=hist_exog_size, stat=stat_exog_size)
        at_least(1, hidden_size=hidden_size, decoder_output_dim=decoder_output_dim, temporal_width=temporal_width)
        at_least(1, num_encoder_layers=num_encoder_layers, num_decoder_layers=num_decoder_layers)
        at_least(1, temporal_decoder_dim=temporal_decoder_dim)
        narrowest = dialect_named(dialect, DIALECTS).narrowest_norm

        def block(in_features: int, out_features: int, hidden: int = hidden_size) -> ResidualBlock:
            norm = layernorm and out_features >= narrowest
            return ResidualBlock(in_features, hidden, out_features, dropout=dropout, norm=norm, rngs=rngs)

        def stack(*widths: int) -> nnx.Sequential:
            return nnx.Sequential(*(block(*pair) for pair in pairwise(widths)))

        if hist_exog_size or futr_exog_size:  # without historic features it is never called, but saved models hold it
            self.hist_exog_projection = block(hist_exog_size, temporal_width)
        if futr_exog_size:
            self.futr_exog_projection = block(futr_exog_size, temporal_width)
        hist, futr = (temporal_width if size else 0 for size in (hist_exog_size, futr_exog_size))
        values = input_size * (1 + hist) + (input_size + h) * futr + stat_exog_size
        self.dense_encoder = stack(values, *[hidden_size] * num_encoder_layers)
        self.dense_decoder = stack(*[hidden_size] * num_decoder_layers, h * decoder_output_dim)
        self.temporal_decoder = block(decoder_output_dim + futr, outputs, temporal_decoder_dim)
        self.global_skip = Linear(input_size, h * outputs, rngs=rngs)

    @classmethod
    def upstream_bugs(cls, options: Options) -> list[str]:
        return ["A layer norm of one value returns its bias, so a point forecast is linear and ignores all features."]

    def __call__(self, windows: Windows) -> jax.Array:
        y, hist, futr, stat = self._read(windows)
        hist = None if hist is None else self.hist_exog_projection(hist)
        futr = None if futr is None else self.futr_exog_projection(futr)
        steps = self.dense_decoder(self.dense_encoder(flattened(y, hist, futr, stat))).reshape(len(y), self.h, -1)
        forecast = self.temporal_decoder(by_step(steps, self._ahead(futr)))
        return forecast + self.global_skip(y[..., 0]).reshape(forecast.shape)
