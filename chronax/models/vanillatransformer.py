"""The encoder-decoder transformer (Vaswani et al., 2017), decoding the whole horizon in one pass."""

from dataclasses import dataclass
from functools import partial
from typing import Any

import jax
from flax import nnx

from chronax.layers import LayerNorm, Linear
from chronax.layers.embeddings import DataEmbedding
from chronax.layers.options import at_least
from chronax.layers.transformer import TransDecoderLayer, TransEncoderLayer
from chronax.layers.transformer_stacks import TransDecoder, TransEncoder
from chronax.models.base import Change, ForecastModel, Options
from chronax.models.dialects import dialect_named
from chronax.models.informer.inputs import label_length, seq2seq_inputs
from chronax.models.windows import Windows


@dataclass(frozen=True)
class Dialect:
    causal: bool
    """Whether a step of the decoder attends only to itself and earlier steps."""


DIALECTS = {"default": Dialect(causal=True), "neuralforecast": Dialect(causal=False)}


class VanillaTransformer(ForecastModel):
    """Univariate windows -> `[B, h, outputs]`.

    The decoder reads the last `decoder_input_size_multiplier` of the input followed by h zeros. In the
    "neuralforecast" dialect its self-attention is not masked, so a forecast depends on later steps' features.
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
        n_head: int = 4,
        conv_hidden_size: int = 32,
        activation: str = "gelu",
        encoder_layers: int = 2,
        decoder_layers: int = 1,
        dialect: str = "default",
        rngs: nnx.Rngs,
    ) -> None:
        at_least(1, h=h, outputs=outputs)
        at_least(0, encoder_layers=encoder_layers, decoder_layers=decoder_layers)
        self.h, self.input_size, self.futr_exog_size = h, input_size, futr_exog_size
        self.label_len = label_length(input_size, decoder_input_size_multiplier)
        causal = dialect_named(dialect, DIALECTS).causal

        embedding = partial(DataEmbedding, c_in=1, exog_input_size=futr_exog_size, hidden_size=hidden_size)
        layer: dict[str, Any] = {
            "hidden_size": hidden_size,
            "n_head": n_head,
            "conv_hidden_size": conv_hidden_size,
            "factor": None,
            "dropout": dropout,
            "activation": activation,
        }
        self.enc_embedding = embedding(dropout=dropout, rngs=rngs)
        self.dec_embedding = embedding(dropout=dropout, rngs=rngs)
        self.encoder = TransEncoder(
            [TransEncoderLayer(**layer, rngs=rngs) for _ in range(encoder_layers)], norm=LayerNorm(hidden_size)
        )
        self.decoder = TransDecoder(
            [TransDecoderLayer(**layer, causal=causal, rngs=rngs) for _ in range(decoder_layers)],
            norm=LayerNorm(hidden_size),
            projection=Linear(hidden_size, outputs, rngs=rngs),
        )

    @classmethod
    def upstream_bugs(cls, options: Options) -> list[str]:
        return ["Its decoder is not causal, so the forecast of a step depends on the features of later steps."]

    @classmethod
    def changes(cls, saved: Options) -> list[Change]:
        return [Change("3.0.1", "its decoder was causal", {"dialect": "default"})] if saved["decoder_layers"] else []

    def __call__(self, windows: Windows) -> jax.Array:
        y, encoder_marks, start, decoder_marks = seq2seq_inputs(
            windows, input_size=self.input_size, label_len=self.label_len, h=self.h, futr_exog_size=self.futr_exog_size
        )
        memory = self.encoder(self.enc_embedding(y, encoder_marks, None))
        return self.decoder(self.dec_embedding(start, decoder_marks, None), memory)[:, -self.h :]
