"""The whole Informer."""

import math
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from chronax_reference.informer.embeddings import DataEmbedding
from chronax_reference.informer.layers import ConvLayer, TransDecoderLayer, TransEncoderLayer
from chronax_reference.informer.stacks import Decoder, Encoder, EncoderStack


class Dialect(NamedTuple):
    """One switch for each way in which the upstreams differ."""

    interleaved: bool
    interleaved_in_decoder_self_attention: bool
    distilling_padding: int
    sparse_cross_attention: bool
    embedding_bias: bool
    projection_key: str


DIALECTS = {
    "default": Dialect(False, False, 1, True, False, "decoder.projection"),
    "informer2020": Dialect(False, True, 1, False, True, "projection"),
    "neuralforecast": Dialect(True, True, 2, True, False, "decoder.projection"),
    "tfb": Dialect(True, True, 2, True, False, "decoder.projection"),
    "tslib": Dialect(True, True, 2, True, False, "decoder.projection"),
}


class _Network(nn.Module):
    def __init__(
        self,
        *,
        enc_in: int,
        dec_in: int,
        c_out: int,
        pred_len: int,
        mark_size: int = 0,
        hidden_size: int = 128,
        n_head: int = 4,
        conv_hidden_size: int = 32,
        encoder_layers: int | Sequence[int] = 2,
        decoder_layers: int = 1,
        factor: int = 3,
        dropout: float = 0.05,
        activation: str = "gelu",
        distil: bool = True,
        attention: str = "prob",
        embed: str = "timeF",
        standardize: bool = False,
        dialect: str | Dialect = "default",
    ) -> None:
        super().__init__()
        switches = DIALECTS[dialect] if isinstance(dialect, str) else dialect
        self.pred_len, self.standardize = pred_len, standardize
        sizes: dict[str, Any] = {"hidden_size": hidden_size, "n_head": n_head, "conv_hidden_size": conv_hidden_size}
        sizes |= {"factor": {"prob": factor, "full": None}[attention], "dropout": dropout, "activation": activation}

        def embedding(c_in: int) -> DataEmbedding:
            return DataEmbedding(
                c_in=c_in,
                exog_input_size=mark_size,
                hidden_size=hidden_size,
                dropout=dropout,
                use_bias=switches.embedding_bias,
                embed=embed,
            )

        def encoder(depth: int) -> Encoder:
            layers = [TransEncoderLayer(**sizes, interleave_heads=switches.interleaved) for _ in range(depth)]
            distillers = [ConvLayer(hidden_size, padding=switches.distilling_padding) for _ in layers[1:] if distil]
            return Encoder(layers, distillers, hidden_size)

        def decoder_layer() -> TransDecoderLayer:
            return TransDecoderLayer(
                **sizes,
                full_cross_attention=not switches.sparse_cross_attention,
                interleave_self=switches.interleaved_in_decoder_self_attention,
                interleave_cross=switches.interleaved,
            )

        self.enc_embedding, self.dec_embedding = embedding(enc_in), embedding(dec_in)
        self.encoder = (
            encoder(encoder_layers) if isinstance(encoder_layers, int) else EncoderStack(map(encoder, encoder_layers))
        )
        last = {switches.projection_key: nn.Linear(hidden_size, c_out)}
        layers = [decoder_layer() for _ in range(decoder_layers)]
        self.decoder = Decoder(layers, hidden_size, last.get("decoder.projection"))
        self.projection = last.get("projection")

    def _forecast(self, x_enc: Tensor, x_mark_enc: Tensor | None, x_dec: Tensor, x_mark_dec: Tensor | None) -> Tensor:
        if x_dec.shape[1] < self.pred_len:
            raise ValueError(f"x_dec has {x_dec.shape[1]} steps, fewer than the {self.pred_len} to forecast.")
        if self.standardize:
            level = x_enc.detach().mean(1, keepdim=True)
            spread = ((x_enc.detach() - level).square().mean(1, keepdim=True) + 1e-5).sqrt()
            x_enc = (x_enc - level) / spread
        memory = self.encoder(self.enc_embedding(x_enc, x_mark_enc))
        y = self.decoder(self.dec_embedding(x_dec, x_mark_dec), memory)
        y = y if self.projection is None else self.projection(y)
        return (y * spread + level if self.standardize else y)[:, -self.pred_len :]


class Seq2SeqInformer(_Network):
    """Called as Informer2020, TSLib and TFB call theirs."""

    def forward(self, x_enc: Tensor, x_mark_enc: Tensor | None, x_dec: Tensor, x_mark_dec: Tensor | None) -> Tensor:
        return self._forecast(x_enc, x_mark_enc, x_dec, x_mark_dec)


class Informer(_Network):
    """Built and called as neuralforecast's."""

    def __init__(
        self,
        h: int,
        input_size: int,
        *,
        futr_exog_size: int = 0,
        outputs: int = 1,
        decoder_input_size_multiplier: float = 0.5,
        **options: Any,
    ) -> None:
        super().__init__(enc_in=1, dec_in=1, c_out=outputs, pred_len=h, mark_size=futr_exog_size, **options)
        self.input_size = input_size
        self.decoder_start = input_size - math.ceil(input_size * decoder_input_size_multiplier)

    def forward(self, windows: Mapping[str, Any]) -> Tensor:
        past, marks = windows["insample_y"], windows.get("futr_exog")
        x_dec = torch.cat([past[:, self.decoder_start :], past.new_zeros(len(past), self.pred_len, 1)], dim=1)
        if marks is None:
            return self._forecast(past, None, x_dec, None)
        return self._forecast(past, marks[:, : self.input_size], x_dec, marks[:, self.decoder_start :])
