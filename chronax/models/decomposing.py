"""What Autoformer and FEDformer share: a transformer that forecasts a seasonal part and a trend."""

from collections.abc import Callable
from typing import Any

import jax
from flax import nnx

from chronax.layers import SeriesDecomposition
from chronax.layers.decomposing import Decoder, DecoderLayer, Encoder, EncoderLayer, Mixing
from chronax.layers.embeddings import DataEmbedding
from chronax.layers.options import at_least
from chronax.models.informer.inputs import decoder_input, label_length, seq2seq_inputs
from chronax.models.sized import SizedModel
from chronax.models.windows import Windows


class DecomposingTransformer(SizedModel):
    """The decoder starts from the last `multiplier` of the window. A subclass calls `_add_layers`."""

    def __init__(self, h: int, input_size: int, outputs: int, *, futr: int, multiplier: float) -> None:
        super().__init__(h, input_size, outputs, futr=futr)
        self.label_len = label_length(input_size, multiplier)

    def _add_layers(
        self,
        encoder_mixing: Callable[[], Mixing],
        decoder_mixing: Callable[[], Mixing],
        cross_mixing: Callable[[], Mixing],
        *,
        depths: tuple[int, int],
        hidden_size: int,
        conv_hidden_size: int,
        window: int,
        dropout: float,
        activation: str,
        rngs: nnx.Rngs,
    ) -> None:
        """Each `mixing` builds what stands in one layer where a transformer has that attention."""
        encoder_layers, decoder_layers = depths
        at_least(0, encoder_layers=encoder_layers, decoder_layers=decoder_layers)
        shared: dict[str, Any] = {"hidden_size": hidden_size, "dropout": dropout, "rngs": rngs}
        layer: dict[str, Any] = dict(shared, conv_hidden_size=conv_hidden_size, activation=activation, window=window)
        self.decomp = SeriesDecomposition(window)
        self.enc_embedding, self.dec_embedding = (
            DataEmbedding(c_in=1, exog_input_size=self.futr_exog_size, pos_embedding=False, **shared) for _ in range(2)
        )
        self.encoder = Encoder([EncoderLayer(encoder_mixing(), **layer) for _ in range(encoder_layers)], hidden_size)
        layers = [
            DecoderLayer(decoder_mixing(), cross_mixing(), outputs=self.outputs, **layer) for _ in range(decoder_layers)
        ]
        self.decoder = Decoder(layers, hidden_size, self.outputs, rngs=rngs)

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
