"""The whole model."""

from dataclasses import dataclass
from functools import partial

import numpy as np
from flax import nnx

from chronax.layers.options import at_least, choose
from chronax.models.base import Options
from chronax.models.decomposing import DecomposingTransformer
from chronax.models.dialects import dialect_named
from chronax.models.fedformer.frequency import HEADS, FourierBlock, FourierCrossAttention, FrequencyLayer, select_modes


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


class FEDformer(DecomposingTransformer):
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
        super().__init__(h, input_size, outputs, futr=futr_exog_size, multiplier=decoder_input_size_multiplier)
        at_least(1, modes=modes)
        at_least(HEADS, hidden_size=hidden_size)
        if (version, n_head) != ("Fourier", HEADS):
            raise ValueError(f"version must be 'Fourier' and n_head must be {HEADS}, got {version!r} and {n_head}.")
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
        self._add_layers(
            partial(around, encoder_block),
            partial(around, decoder_block),
            partial(around, cross_block),
            depths=(encoder_layers, decoder_layers),
            hidden_size=hidden_size,
            conv_hidden_size=conv_hidden_size,
            window=MovingAvg_window,
            dropout=dropout,
            activation=activation,
            rngs=rngs,
        )

    @classmethod
    def upstream_bugs(cls, options: Options) -> list[str]:
        return [
            "Its Fourier blocks put their results at the lowest frequencies, and not at those that they came from.",
            "Its blocks are flattened without a transpose, which mixes features with time steps.",
        ]
