"""Autoformer (Wu et al., 2021): a decomposition transformer that mixes steps at the lags where they correlate most."""

import math
from dataclasses import dataclass
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx

from chronax.layers.attention import Projections
from chronax.layers.dot_product import softmax
from chronax.layers.modes import Modal
from chronax.models.base import Options
from chronax.models.decomposing import DecomposingTransformer
from chronax.models.dialects import dialect_named


@dataclass(frozen=True)
class Dialect:
    even_lags: bool
    """Whether the correlation of an odd number of steps is transformed back as if there were one step fewer."""


DIALECTS = {"default": Dialect(even_lags=False), "neuralforecast": Dialect(even_lags=True)}


class AutoCorrelation(Modal):
    """y[t] = Σ softmax(R(τ)) · v[t + τ], over the factor · ln(L) lags τ with the highest R, on `[B, L, D]`.

    R(τ) = Σ q[t + τ] · k[t], averaged over the channels. Time wraps around. Keys and values are cut, or padded with
    zeros, to the L = `length` steps of the queries. In training, a batch shares the lags with the highest mean R.
    """

    def __init__(self, length: int, factor: float, dialect: Dialect) -> None:
        super().__init__()
        self.length, self.count = length, int(factor * math.log(length))
        self.lags = length - length % 2 if dialect.even_lags else length
        if not 1 <= self.count <= self.lags:
            raise ValueError(
                f"factor={factor} selects {self.count} lags in a sequence of {length} steps, but must select between 1 "
                f"and {self.lags}. Change factor or the length of the window."
            )

    def __call__(self, q: jax.Array, k: jax.Array, v: jax.Array) -> jax.Array:
        spectrum = jnp.fft.rfft(q, axis=1) * jnp.fft.rfft(k, self.length, axis=1).conj()
        correlation = jnp.fft.irfft(spectrum.mean(-1), self.lags)
        _, lags = jax.lax.top_k(correlation if self.deterministic else correlation.mean(0), self.count)
        lags = jnp.broadcast_to(lags, (len(q), self.count))
        weights = softmax(jnp.take_along_axis(correlation, lags, axis=1))
        by_lag = (weights[..., None] * jax.nn.one_hot(lags, self.length, dtype=q.dtype)).sum(1)
        v = v[:, : self.length]
        return by_lag[:, (np.arange(v.shape[1]) - np.arange(self.length)[:, None]) % self.length] @ v


class AutoCorrelationLayer(Projections):
    """Projections around `AutoCorrelation`: x `[B, L, D]` and `source` `[B, S, D]` -> `[B, L, D]`.

    All heads share their lags, so `n_head` only rounds the inner width down.
    """

    def __init__(
        self, length: int, *, factor: float, hidden_size: int, n_head: int, dialect: Dialect, rngs: nnx.Rngs
    ) -> None:
        super().__init__(hidden_size, n_head, rngs=rngs)
        self.inner_correlation = AutoCorrelation(length, factor, dialect)

    def __call__(self, x: jax.Array, source: jax.Array) -> jax.Array:
        q, k, v = self.query_projection(x), self.key_projection(source), self.value_projection(source)
        return self.out_projection(self.inner_correlation(q, k, v))


class Autoformer(DecomposingTransformer):
    """Univariate windows -> `[B, h, outputs]`: the sum of a seasonal forecast and a trend.

    In the "neuralforecast" dialect, the correlations of an encoder or decoder with an odd number of steps are wrong.
    """

    def __init__(
        self,
        h: int,
        input_size: int,
        *,
        futr_exog_size: int = 0,
        outputs: int = 1,
        decoder_input_size_multiplier: float = 0.5,
        hidden_size: int = 128,
        dropout: float = 0.05,
        factor: int = 3,
        n_head: int = 4,
        conv_hidden_size: int = 32,
        activation: str = "gelu",
        encoder_layers: int = 2,
        decoder_layers: int = 1,
        MovingAvg_window: int = 25,
        dialect: str = "default",
        rngs: nnx.Rngs,
    ) -> None:
        super().__init__(h, input_size, outputs, futr=futr_exog_size, multiplier=decoder_input_size_multiplier)
        quirks = dialect_named(dialect, DIALECTS)
        layer = partial(
            AutoCorrelationLayer, factor=factor, hidden_size=hidden_size, n_head=n_head, dialect=quirks, rngs=rngs
        )
        in_decoder = partial(layer, self.label_len + h)
        self._add_layers(
            partial(layer, input_size),
            in_decoder,
            in_decoder,
            depths=(encoder_layers, decoder_layers),
            hidden_size=hidden_size,
            conv_hidden_size=conv_hidden_size,
            window=MovingAvg_window,
            dropout=dropout,
            activation=activation,
            rngs=rngs,
        )

    @property
    def mixes_windows(self) -> bool:  # type: ignore[override]
        """Only in training, where a batch shares its lags."""
        return any(isinstance(part, AutoCorrelation) and not part.deterministic for _, part in nnx.iter_modules(self))

    @classmethod
    def upstream_bugs(cls, options: Options) -> list[str]:
        return ["Over an odd number of steps, its correlations are those of another, shorter sequence."]
