"""The whole model."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import jax
from flax import nnx

from chronax.layers import Dropout, Linear, SeriesDecomposition
from chronax.layers.circular import CircularConv
from chronax.layers.embeddings import TokenEmbedding
from chronax.layers.options import at_least, choose
from chronax.layers.resampling import GroupMax, GroupMean
from chronax.layers.revin import EPSILON, RevIN
from chronax.models.base import Options
from chronax.models.dialects import dialect_named
from chronax.models.sized import SizedModel
from chronax.models.timemixer.downsampling import RandomConvolutions, pyramid
from chronax.models.timemixer.mixing import FirstRowDecomposition, FourierDecomposition, PastMixing, Scales
from chronax.models.windows import Windows


@dataclass(frozen=True)
class Dialect:
    random_convolution: bool
    """Whether "conv" downsampling draws new weights at each call, instead of learning them."""
    first_row_is_trend: bool
    """Whether "dft_decomp" makes the batch's first row all trend and the others all season."""


DIALECTS = {
    "default": Dialect(random_convolution=False, first_row_is_trend=False),
    "neuralforecast": Dialect(random_convolution=True, first_row_is_trend=True),
}


class ValueEmbedding(nnx.Module):
    """dropout(token(x)): `[B, T, C]` -> `[B, T, D]`. Saved models also hold tables that are never read."""

    computed_constants = ("position_embedding.pe", "temporal_embedding.*.emb.weight")

    def __init__(self, channels: int, d_model: int, *, dropout: float, rngs: nnx.Rngs) -> None:
        self.value_embedding = TokenEmbedding(channels, d_model, rngs=rngs)
        self.dropout = Dropout(dropout, rngs=rngs)

    def __call__(self, x: jax.Array) -> jax.Array:
        return self.dropout(self.value_embedding(x))


class TimeMixer(SizedModel):
    """Multivariate windows -> `[B, h, n_series · outputs]`: the sum of a forecast from each scale.

    With `channel_independence=1`, each series is encoded alone. With 0, the series' seasons are encoded together, and
    their trends are extended by linear maps. Several outputs are a linear map of the forecasts of all the series.
    `decoder_input_size_multiplier` has no effect, as in neuralforecast.

    In the "neuralforecast" dialect, "conv" downsampling is random in every mode, and "dft_decomp" makes a forecast
    depend on the window's place in its batch.
    """

    def __init__(
        self,
        h: int,
        input_size: int,
        *,
        n_series: int,
        outputs: int = 1,
        d_model: int = 32,
        d_ff: int = 32,
        dropout: float = 0.1,
        e_layers: int = 4,
        top_k: int = 5,
        decomp_method: str = "moving_avg",
        moving_avg: int = 25,
        channel_independence: int = 0,
        down_sampling_layers: int = 1,
        down_sampling_window: int = 2,
        down_sampling_method: str = "avg",
        use_norm: bool = True,
        decoder_input_size_multiplier: float = 0.5,
        dialect: str = "default",
        rngs: nnx.Rngs,
    ) -> None:
        super().__init__(h, input_size, outputs, n_series=n_series)
        at_least(0, e_layers=e_layers)
        at_least(1, d_model=d_model, d_ff=d_ff, top_k=top_k)
        if channel_independence not in (0, 1):
            raise ValueError(f"channel_independence must be 0 or 1, got {channel_independence}.")
        lengths = _lengths(input_size, down_sampling_window, down_sampling_layers)
        quirks = dialect_named(dialect, DIALECTS)
        self.use_norm, self.independent = use_norm, bool(channel_independence)
        self.mixes_windows = quirks.first_row_is_trend and decomp_method == "dft_decomp"

        def convolution(stride: int) -> RandomConvolutions | CircularConv:
            if quirks.random_convolution:
                return RandomConvolutions(n_series, stride, rngs=rngs)
            return CircularConv(n_series, n_series, stride=stride, use_bias=False, rngs=rngs)

        pools: dict[str, Callable[[int], Any]] = {"avg": GroupMean, "max": GroupMax, "conv": convolution}
        decompositions: dict[str, Callable[[], Any]] = {
            "moving_avg": partial(SeriesDecomposition, moving_avg),
            "dft_decomp": FirstRowDecomposition if quirks.first_row_is_trend else partial(FourierDecomposition, top_k),
        }
        decomposition = choose("decomp_method", decomp_method, decompositions)
        channels = 1 if self.independent else n_series

        self.down_pool = choose("down_sampling_method", down_sampling_method, pools)(down_sampling_window)
        self.normalize_layers = nnx.List(RevIN(n_series, affine=True, guard=EPSILON**2) for _ in lengths)
        self.enc_embedding = ValueEmbedding(channels, d_model, dropout=dropout, rngs=rngs)
        self.pdm_blocks = nnx.List(
            PastMixing(decomposition(), lengths, d_model, d_ff, independent=self.independent, rngs=rngs)
            for _ in range(e_layers)
        )
        self.predict_layers = nnx.List(Linear(length, h, rngs=rngs) for length in lengths)
        self.projection_layer = Linear(d_model, channels, rngs=rngs)
        if not self.independent:
            self.preprocess = SeriesDecomposition(moving_avg)
            self.out_res_layers = nnx.List(Linear(length, length, rngs=rngs) for length in lengths)
            self.regression_layers = nnx.List(Linear(length, h, rngs=rngs) for length in lengths)
        self.distr_output = Linear(n_series, n_series * outputs, rngs=rngs) if outputs > 1 else None

    @classmethod
    def upstream_bugs(cls, options: Options) -> list[str]:
        bugs = {
            ("down_sampling_method", "conv"): "It downsamples with a convolution that is drawn anew for each forecast.",
            ("decomp_method", "dft_decomp"): "Its Fourier decomposition only tells a batch's first row from the rest.",
        }
        return [bug for (option, value), bug in bugs.items() if options.get(option) == value]

    def __call__(self, windows: Windows) -> jax.Array:
        y, norms = self._read(windows).y, self.normalize_layers
        shorten = self.down_pool.draw(y.dtype) if isinstance(self.down_pool, RandomConvolutions) else self.down_pool
        scales = pyramid(shorten, y, len(norms) - 1)
        if self.use_norm:
            normalised = [norm(x, norm.statistics(x)) for norm, x in zip(norms, scales, strict=True)]
            forecast = norms[0](self._forecast(normalised), norms[0].statistics(y), inverse=True)
        else:
            forecast = self._forecast(scales)
        return forecast if self.distr_output is None else self.distr_output(forecast)

    def _forecast(self, scales: Scales) -> jax.Array:
        """`[B, h, N]`."""
        if self.independent:
            alone = self._mix([x.mT.reshape(-1, x.shape[1], 1) for x in scales])
            return alone.reshape(len(scales[0]), -1, self.h).mT
        seasons, trends = zip(*map(self.preprocess, scales), strict=True)
        layers = zip(self.out_res_layers, self.regression_layers, trends, strict=True)
        return self._mix(list(seasons)) + sum(extend(smooth(trend.mT)).mT for smooth, extend, trend in layers)

    def _mix(self, scales: Scales) -> jax.Array:
        scales = [self.enc_embedding(x) for x in scales]
        for block in self.pdm_blocks:
            scales = block(scales)
        first, *rest = (
            self.projection_layer(predict(x.mT).mT) for predict, x in zip(self.predict_layers, scales, strict=True)
        )
        return sum(rest, first)


def _lengths(input_size: int, window: int, layers: int) -> list[int]:
    """The number of steps in each scale."""
    at_least(1, down_sampling_window=window, down_sampling_layers=layers)
    if input_size % window**layers:
        raise ValueError(
            f"input_size must be a multiple of down_sampling_window ** down_sampling_layers = {window**layers}, "
            f"got {input_size}."
        )
    return [input_size // window**depth for depth in range(layers + 1)]
