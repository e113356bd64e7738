"""TSMixer with exogenous inputs (Chen et al., 2023): dense layers that mix along time and along features in turn."""

import jax
import jax.numpy as jnp
from flax import nnx

from chronax.layers import Dropout, LayerNorm, Linear
from chronax.layers.options import at_least
from chronax.layers.revin import RevIN
from chronax.models.base import ForecastModel, Options
from chronax.models.columns import SCRAMBLED, columns, writes_by_series
from chronax.models.inputs import exogenous, read
from chronax.models.windows import Windows


class TimeMixing(nnx.Module):
    """Norm(x + relu(a dense layer along time)), on `[B, h, width]`. The norm spans time and features together."""

    def __init__(self, h: int, width: int, *, dropout: float, rngs: nnx.Rngs) -> None:
        self.temporal_lin = Linear(h, h, rngs=rngs)
        self.temporal_drop = Dropout(dropout, rngs=rngs)
        self.temporal_norm = LayerNorm((h, width))

    def __call__(self, x: jax.Array) -> jax.Array:
        mixed = jax.nn.relu(self.temporal_lin(x.mT)).mT
        return self.temporal_norm(x + self.temporal_drop(mixed))


class FeatureMixing(nnx.Module):
    """Norm(x + two dense layers along features): `[B, h, width]` -> `[B, h, ff_dim]`. x is projected to fit."""

    def __init__(self, h: int, width: int, ff_dim: int, *, dropout: float, rngs: nnx.Rngs) -> None:
        self.feature_lin_1 = Linear(width, ff_dim, rngs=rngs)
        self.feature_drop_1 = Dropout(dropout, rngs=rngs)
        self.feature_lin_2 = Linear(ff_dim, ff_dim, rngs=rngs)
        self.feature_drop_2 = Dropout(dropout, rngs=rngs)
        self.project_residual = Linear(width, ff_dim, rngs=rngs) if width != ff_dim else None
        self.feature_norm = LayerNorm((h, ff_dim))

    def __call__(self, x: jax.Array) -> jax.Array:
        hidden = self.feature_drop_1(jax.nn.relu(self.feature_lin_1(x)))
        mixed = self.feature_drop_2(self.feature_lin_2(hidden))
        return self.feature_norm(mixed + (self.project_residual(x) if self.project_residual else x))


class Mixer(nnx.Module):
    """Time mixing, then feature mixing: `[B, h, width]` -> `[B, h, ff_dim]`."""

    def __init__(self, h: int, width: int, ff_dim: int, *, dropout: float, rngs: nnx.Rngs) -> None:
        self.temporal_mixer = TimeMixing(h, width, dropout=dropout, rngs=rngs)
        self.feature_mixer = FeatureMixing(h, width, ff_dim, dropout=dropout, rngs=rngs)

    def __call__(self, x: jax.Array) -> jax.Array:
        return self.feature_mixer(self.temporal_mixer(x))


class ConditionalMixer(nnx.Module):
    """A mixer over x `[B, h, ff_dim]` joined with its own reading of `static`, which it hands on to the next."""

    def __init__(self, h: int, static_width: int, ff_dim: int, *, dropout: float, rngs: nnx.Rngs) -> None:
        self.feature_mixer_stat = FeatureMixing(h, static_width, ff_dim, dropout=dropout, rngs=rngs)
        self.temporal_mixer = TimeMixing(h, 2 * ff_dim, dropout=dropout, rngs=rngs)
        self.feature_mixer = FeatureMixing(h, 2 * ff_dim, ff_dim, dropout=dropout, rngs=rngs)

    def __call__(self, x: jax.Array, static: jax.Array) -> tuple[jax.Array, jax.Array]:
        x = jnp.concatenate([x, self.feature_mixer_stat(static)], axis=-1)
        return self.feature_mixer(self.temporal_mixer(x)), static


class TSMixerx(ForecastModel):
    """Multivariate windows -> `[B, h, n_series · outputs]`.

    The past is projected onto the horizon. Past, future and static features are each mixed to `ff_dim`, joined, and
    passed through 1 + `n_block` mixers.

    `output_order` is how the loss reads the columns: "series" for quantiles and mixtures, "parameter" for a
    distribution. With `revin`, the "neuralforecast" dialect scales the columns in parameter order whatever the loss.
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
        n_block: int = 2,
        ff_dim: int = 64,
        dropout: float = 0.0,
        revin: bool = True,
        dialect: str = "default",
        rngs: nnx.Rngs,
    ) -> None:
        at_least(1, h=h, input_size=input_size, n_series=n_series, outputs=outputs, ff_dim=ff_dim)
        at_least(0, n_block=n_block)
        at_least(0, futr_exog_size=futr_exog_size, hist_exog_size=hist_exog_size, stat_exog_size=stat_exog_size)
        self.h, self.input_size, self.n_series, self.outputs = h, input_size, n_series, outputs
        self.futr_exog_size, self.hist_exog_size, self.stat_exog_size = futr_exog_size, hist_exog_size, stat_exog_size
        self.by_series = writes_by_series(output_order, dialect)

        def reader(features: int) -> FeatureMixing:
            return FeatureMixing(h, n_series * features, ff_dim, dropout=dropout, rngs=rngs)

        def block() -> Mixer | ConditionalMixer:
            if stat_exog_size:
                return ConditionalMixer(h, n_series * stat_exog_size, ff_dim, dropout=dropout, rngs=rngs)
            return Mixer(h, ff_dim, ff_dim, dropout=dropout, rngs=rngs)

        self.norm = RevIN((1, 1, n_series), affine=True) if revin else None
        self.temporal_projection = Linear(input_size, h, rngs=rngs)
        self.feature_mixer_hist = reader(1 + hist_exog_size + futr_exog_size)
        if futr_exog_size:
            self.feature_mixer_futr = reader(futr_exog_size)
        if stat_exog_size:
            self.feature_mixer_stat = reader(stat_exog_size)
        sources = 1 + bool(futr_exog_size) + bool(stat_exog_size)
        self.first_mixing = Mixer(h, sources * ff_dim, ff_dim, dropout=dropout, rngs=rngs)
        self.mixing_block = nnx.Sequential(*(block() for _ in range(n_block)))
        self.out = Linear(ff_dim, outputs * n_series, rngs=rngs)

    @classmethod
    def upstream_bugs(cls, options: Options) -> list[str]:
        return [SCRAMBLED]

    def __call__(self, windows: Windows) -> jax.Array:
        y = read(windows, "insample_y", None, self.input_size, self.n_series)
        if self.norm is None:
            return self._mix(y, windows)
        statistics = self.norm.statistics(y)
        forecast = self._mix(self.norm(y, statistics), windows).reshape(len(y), self.h * self.outputs, self.n_series)
        return columns(self.norm(forecast, statistics, inverse=True), self.h, by_series=self.by_series)

    def _mix(self, y: jax.Array, windows: Windows) -> jax.Array:
        batch, length, n_series = y.shape
        future = exogenous(windows, "futr_exog", batch, self.futr_exog_size, length + self.h, n_series)
        historic = exogenous(windows, "hist_exog", batch, self.hist_exog_size, length, n_series)
        static = exogenous(windows, "stat_exog", n_series, self.stat_exog_size)

        past = jnp.concatenate([x[:, :, :length] for x in (y[:, None], historic, future) if x is not None], axis=1)
        sources = [self.feature_mixer_hist(_by_step(self.temporal_projection(past.mT).mT))]
        if future is not None:
            sources.append(self.feature_mixer_futr(_by_step(future[:, :, length:])))
        if static is not None:
            static = jnp.broadcast_to(static.ravel(), (batch, self.h, static.size))
            sources.append(self.feature_mixer_stat(static))
        x = self.first_mixing(jnp.concatenate(sources, axis=-1))
        return self.out(self.mixing_block(x) if static is None else self.mixing_block(x, static)[0])


def _by_step(x: jax.Array) -> jax.Array:
    """`[B, features, h, N]` -> `[B, h, features · N]`."""
    return jax.lax.collapse(x.swapaxes(1, 2), 2)
