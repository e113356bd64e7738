"""The whole model."""

from dataclasses import dataclass
from functools import partial
from typing import Any

import jax
import numpy as np
from flax import nnx

from chronax.layers import SeriesDecomposition
from chronax.layers.embeddings import DataEmbedding
from chronax.layers.options import at_least, choose
from chronax.models.base import ForecastModel, Options
from chronax.models.dialects import dialect_named
from chronax.models.fedformer.frequency import HEADS, FourierBlock, FourierCrossAttention, FrequencyLayer, select_modes
from chronax.models.fedformer.stacks import Decoder, DecoderLayer, Encoder, EncoderLayer
from chronax.models.informer.inputs import decoder_input, label_length, seq2seq_inputs
from chronax.models.windows import Windows


@dataclass(frozen=True)
class Dialect:
    packs_modes: bool
    """Whether a Fourier block puts its results at the lowest frequencies, instead of those they came from."""
    interleave_heads: bool
    """Whether a block's result is flattened without moving time ahead of the features."""


DIALECTS = {
    "default": Dialect(packs_modes=False, interleave_heads=False),
    "neuralforecast": Dialect(packs_modes=True, interleave_heads=True),
}


class FEDformer(ForecastModel):
    """Univariate windows -> `[B, h, outputs]`: the sum of a seasonal forecast and a trend.

    Each block keeps `modes` frequencies: a "random" choice, or the "low" ones. The choice is not among the weights.
    `random_seed` decides it, and gives the frequencies that neuralforecast chooses with that seed. The encoder's layers
    share one block, and the decoder's layers share two.

    The "neuralforecast" dialect moves a Fourier block's modes to the lowest frequencies, and mixes every block's
    features with its time steps.
    """

    def __init__(
        self,
        h: int,
        input_size: int,
        *,
        futr_exog_size: int = 0,
        outputs: int = 1,
        decoder_input_size_multiplier: float = 0.5,
        version: str = "Fourier",
        modes: int = 64,
        mode_select: str = "random",
        hidden_size: int = 128,
        dropout: float = 0.05,
        n_head: int = 8,
        conv_hidden_size: int = 32,
        activation: str = "gelu",
        encoder_layers: int = 2,
        decoder_layers: int = 1,
        MovingAvg_window: int = 25,
        random_seed: int = 1,
        dialect: str = "default",
        rngs: nnx.Rngs,
    ) -> None:
        at_least(1, h=h, outputs=outputs, modes=modes)
        at_least(0, encoder_layers=encoder_layers, decoder_layers=decoder_layers)
        at_least(HEADS, hidden_size=hidden_size)
        if (version, n_head) != ("Fourier", HEADS):
            raise ValueError(f"version must be 'Fourier' and n_head must be {HEADS}, got {version!r} and {n_head}.")
        self.h, self.input_size, self.futr_exog_size = h, input_size, futr_exog_size
        self.label_len = label_length(input_size, decoder_input_size_multiplier)
        quirks = dialect_named(dialect, DIALECTS)

        generator = choose("mode_select", mode_select, {"random": np.random.RandomState(random_seed), "low": None})
        nominal = input_size // 2 + h  # the decoder's length at the default multiplier
        encoder_modes, decoder_modes, query_modes, key_modes = (
            select_modes(length, modes, generator) for length in (input_size, nominal, nominal, input_size)
        )
        if decoder_layers and (highest := max(decoder_modes + query_modes)) > (self.label_len + h) // 2:
            raise ValueError(
                f"The decoder's {self.label_len + h} steps do not hold frequency {highest}, one of its modes, with "
                f"decoder_input_size_multiplier={decoder_input_size_multiplier}. Any value from 0.5 up fits."
            )
        encoder_block = FourierBlock(hidden_size, encoder_modes, packs_modes=quirks.packs_modes, rngs=rngs)
        decoder_block = FourierBlock(hidden_size, decoder_modes, packs_modes=quirks.packs_modes, rngs=rngs)
        cross_block = FourierCrossAttention(hidden_size, query_modes, key_modes, rngs=rngs)

        around = partial(FrequencyLayer, hidden_size=hidden_size, interleave_heads=quirks.interleave_heads, rngs=rngs)
        shared: dict[str, Any] = {"hidden_size": hidden_size, "dropout": dropout, "rngs": rngs}
        layer: dict[str, Any] = shared | {"conv_hidden_size": conv_hidden_size, "activation": activation}
        layer["window"] = MovingAvg_window
        self.decomp = SeriesDecomposition(MovingAvg_window)
        self.enc_embedding = DataEmbedding(c_in=1, exog_input_size=futr_exog_size, pos_embedding=False, **shared)
        self.dec_embedding = DataEmbedding(c_in=1, exog_input_size=futr_exog_size, pos_embedding=False, **shared)
        self.encoder = Encoder(
            [EncoderLayer(around(encoder_block), **layer) for _ in range(encoder_layers)], hidden_size
        )
        layers = [
            DecoderLayer(around(decoder_block), around(cross_block), outputs=outputs, **layer)
            for _ in range(decoder_layers)
        ]
        self.decoder = Decoder(layers, hidden_size, outputs, rngs=rngs)

    @classmethod
    def upstream_bugs(cls, options: Options) -> list[str]:
        return [
            "Its Fourier blocks put their results at the lowest frequencies, and not at those that they came from.",
            "Its blocks are flattened without a transpose, which mixes features with time steps.",
        ]

    def __call__(self, windows: Windows) -> jax.Array:
        y, encoder_marks, _, decoder_marks = seq2seq_inputs(
            windows, input_size=self.input_size, label_len=self.label_len, h=self.h, futr_exog_size=self.futr_exog_size
        )
        # Over the horizon, the seasonal part starts as zero and the trend as the window's mean.
        seasonal, trend = (decoder_input(part, self.label_len, self.h) for part in self.decomp(y))
        trend = trend.at[:, -self.h :].set(y.mean(1, keepdims=True))
        memory = self.encoder(self.enc_embedding(y, encoder_marks, None))
        seasonal, trend = self.decoder(self.dec_embedding(seasonal, decoder_marks, None), memory, trend)
        return (seasonal + trend)[:, -self.h :]
