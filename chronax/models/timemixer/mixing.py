"""The encoder's blocks. They take and return a list of sequences `[B, T, D]`, one for each scale, the finest first."""

from collections.abc import Callable, Iterable, Sequence
from itertools import pairwise

import jax
import jax.numpy as jnp
from flax import nnx

from chronax.layers import LayerNorm, Linear
from chronax.layers.activation_layers import Activation

Scales = list[jax.Array]


class FourierDecomposition(nnx.Module):
    """x -> (season, x - season). Each channel's season is its `top_k` strongest waves, without the constant."""

    def __init__(self, top_k: int) -> None:
        self.top_k = top_k

    def __call__(self, x: jax.Array) -> tuple[jax.Array, jax.Array]:
        spectrum = jnp.fft.rfft(x.mT).at[..., 0].set(0)
        frequencies = spectrum.shape[-1]
        _, strongest = jax.lax.top_k(jnp.abs(jax.lax.stop_gradient(spectrum)), min(self.top_k, frequencies))
        kept = (strongest[..., None] == jnp.arange(frequencies)).any(-2)
        season = jnp.fft.irfft(jnp.where(kept, spectrum, 0), x.shape[1]).mT
        return season, x - season


class FirstRowDecomposition(nnx.Module):
    """What neuralforecast computes in place of `FourierDecomposition`.

    It transforms the channels, and keeps all that is stronger than the batch's first row, which it has set to zero. So
    that row is all trend, and the others are all season.
    """

    def __call__(self, x: jax.Array) -> tuple[jax.Array, jax.Array]:
        spectrum = jnp.fft.rfft(x)
        # What it drops from the other rows is zero, and matters only for the gradient.
        season = (x - jnp.fft.irfft(jnp.where(spectrum == 0, spectrum, 0), x.shape[-1])).at[0].set(0)
        return season, x - season


def two_layers(in_features: int, hidden_size: int, out_features: int, rngs: nnx.Rngs) -> nnx.Sequential:
    """dense(gelu(dense(x)))."""
    first, second = Linear(in_features, hidden_size, rngs=rngs), Linear(hidden_size, out_features, rngs=rngs)
    return nnx.Sequential(first, Activation("GELU"), second)


def _resamplers(lengths: Iterable[int], rngs: nnx.Rngs) -> nnx.List:
    return nnx.List(two_layers(before, after, after, rngs) for before, after in pairwise(lengths))


def _cascade(resamplers: nnx.List, scales: Scales) -> Scales:
    """Each scale plus the result for the one before it, resampled along time."""
    mixed = scales[:1]
    for resample, x in zip(resamplers, scales[1:], strict=True):
        mixed.append(x + resample(mixed[-1].mT).mT)
    return mixed


class SeasonMixing(nnx.Module):
    """Passes detail from fine scales to coarse ones."""

    def __init__(self, lengths: Sequence[int], *, rngs: nnx.Rngs) -> None:
        self.down_sampling_layers = _resamplers(lengths, rngs)

    def __call__(self, seasons: Scales) -> Scales:
        return _cascade(self.down_sampling_layers, seasons)


class TrendMixing(nnx.Module):
    """Passes the outline from coarse scales to fine ones."""

    def __init__(self, lengths: Sequence[int], *, rngs: nnx.Rngs) -> None:
        self.up_sampling_layers = _resamplers(reversed(lengths), rngs)

    def __call__(self, trends: Scales) -> Scales:
        return _cascade(self.up_sampling_layers, trends[::-1])[::-1]


class PastMixing(nnx.Module):
    """Splits each scale into a season and a trend, mixes each kind across the scales, and adds them again.

    If the series are `independent`, an MLP of that sum is added to the input. If not, an MLP acts on each part before
    the mixing. `layer_norm`, and then also `out_cross_layer`, are never called, but saved models hold them.
    """

    def __init__(
        self,
        decomposition: Callable[[jax.Array], tuple[jax.Array, jax.Array]],
        lengths: Sequence[int],
        d_model: int,
        d_ff: int,
        *,
        independent: bool,
        rngs: nnx.Rngs,
    ) -> None:
        self.decompsition = decomposition  # neuralforecast's spelling
        self.cross_layer = None if independent else two_layers(d_model, d_ff, d_model, rngs)
        self.mixing_multi_scale_season = SeasonMixing(lengths, rngs=rngs)
        self.mixing_multi_scale_trend = TrendMixing(lengths, rngs=rngs)
        self.out_cross_layer = two_layers(d_model, d_ff, d_model, rngs)
        self.layer_norm = LayerNorm(d_model)

    def __call__(self, scales: Scales) -> Scales:
        parts = [self.decompsition(x) for x in scales]
        if self.cross_layer is not None:
            parts = [(self.cross_layer(season), self.cross_layer(trend)) for season, trend in parts]
        seasons = self.mixing_multi_scale_season([season for season, _ in parts])
        trends = self.mixing_multi_scale_trend([trend for _, trend in parts])
        mixed = [season + trend for season, trend in zip(seasons, trends, strict=True)]
        if self.cross_layer is not None:
            return mixed
        return [x + self.out_cross_layer(change) for x, change in zip(scales, mixed, strict=True)]
