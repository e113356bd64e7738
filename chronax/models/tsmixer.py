"""TSMixer (Chen et al., 2023): dense layers that mix along time and across series in turn."""

import jax
from flax import nnx

from chronax.layers import BatchNorm, Dropout, Linear
from chronax.layers.options import at_least
from chronax.layers.revin import RevIN
from chronax.models.per_series import Network, PerSeriesModel
from chronax.models.sized import Inputs


class WindowNorm(BatchNorm):
    """A batch norm in which every value of a window `[B, ...]` is a channel."""

    def __init__(self, values: int) -> None:
        super().__init__(values, epsilon=1e-3, momentum=0.01)

    def __call__(self, x: jax.Array, *, use_running_average: bool | None = None) -> jax.Array:
        return super().__call__(jax.lax.collapse(x, 1), use_running_average=use_running_average).reshape(x.shape)


class TimeMixing(nnx.Module):
    """x + relu(a dense layer along time of norm(x)), on `[B, L, N]`."""

    def __init__(self, length: int, n_series: int, *, dropout: float, rngs: nnx.Rngs) -> None:
        self.temporal_norm = WindowNorm(length * n_series)
        self.temporal_lin = Linear(length, length, rngs=rngs)
        self.temporal_drop = Dropout(dropout, rngs=rngs)

    def __call__(self, x: jax.Array) -> jax.Array:
        return x + self.temporal_drop(jax.nn.relu(self.temporal_lin(self.temporal_norm(x.mT))).mT)


class FeatureMixing(nnx.Module):
    """x + two dense layers across the series of norm(x), on `[B, L, N]`."""

    def __init__(self, length: int, n_series: int, ff_dim: int, *, dropout: float, rngs: nnx.Rngs) -> None:
        self.feature_norm = WindowNorm(length * n_series)
        self.feature_lin_1 = Linear(n_series, ff_dim, rngs=rngs)
        self.feature_drop_1 = Dropout(dropout, rngs=rngs)
        self.feature_lin_2 = Linear(ff_dim, n_series, rngs=rngs)
        self.feature_drop_2 = Dropout(dropout, rngs=rngs)

    def __call__(self, x: jax.Array) -> jax.Array:
        hidden = self.feature_drop_1(jax.nn.relu(self.feature_lin_1(self.feature_norm(x))))
        return x + self.feature_drop_2(self.feature_lin_2(hidden))


class Mixer(nnx.Module):
    """Time mixing, then feature mixing."""

    def __init__(self, length: int, n_series: int, ff_dim: int, *, dropout: float, rngs: nnx.Rngs) -> None:
        self.temporal_mixer = TimeMixing(length, n_series, dropout=dropout, rngs=rngs)
        self.feature_mixer = FeatureMixing(length, n_series, ff_dim, dropout=dropout, rngs=rngs)

    def __call__(self, x: jax.Array) -> jax.Array:
        return self.feature_mixer(self.temporal_mixer(x))


class TSMixer(PerSeriesModel):
    """`n_block` mixers, then a linear map of each series along time. `PerSeriesModel` describes the output."""

    def __init__(
        self,
        h: int,
        input_size: int,
        *,
        n_series: int,
        outputs: int = 1,
        output_order: str = "series",
        n_block: int = 2,
        ff_dim: int = 64,
        dropout: float = 0.9,
        revin: bool = True,
        dialect: str = "default",
        rngs: nnx.Rngs,
    ) -> None:
        super().__init__(h, input_size, outputs, n_series, output_order, dialect, use_norm=revin)
        at_least(0, n_block=n_block)
        at_least(1, ff_dim=ff_dim)
        if revin:
            self.norm = RevIN((1, 1, n_series), affine=True)
        mixers = (Mixer(input_size, n_series, ff_dim, dropout=dropout, rngs=rngs) for _ in range(n_block))
        self.mixing_layers = nnx.Sequential(*mixers)
        self.out = Linear(input_size, h * outputs, rngs=rngs)

    def _normalised(self, network: Network, y: jax.Array) -> jax.Array:
        return self.norm.around(network, y)

    def _forecast(self, inputs: Inputs) -> jax.Array:
        return self.out(self.mixing_layers(inputs.y).mT).mT
