"""The encoder-decoder, for any number of variables."""

from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
from flax import nnx

from chronax.layers.circular import ConvLayer
from chronax.layers.embeddings import DataEmbedding
from chronax.layers.linear import Linear
from chronax.layers.norms import LayerNorm, moments
from chronax.layers.options import at_least, choose
from chronax.layers.sequences import check_sequence
from chronax.layers.transformer import TransDecoderLayer, TransEncoderLayer
from chronax.layers.transformer_stacks import EncoderStack, TransDecoder, TransEncoder, split_key
from chronax.models.dialects import dialect_named
from chronax.models.informer.dialects import DIALECTS, Dialect


class InformerBase(nnx.Module):
    """The Informer's weights and computation. Its subclasses differ in how they are called.

    Args:
        enc_in, dec_in, c_out: the variables of the encoder's input, the decoder's input and the forecast.
        pred_len: the horizon.
        mark_size: the columns of the time marks; 0 for none.
        encoder_layers: the encoder's depth. A list of depths makes a stack of encoders over ever shorter tails.
        distil: whether the sequence is halved between each two encoder layers.
        attention: `"prob"` for ProbSparse attention, or `"full"`.
        causal: whether the decoder's self-attention is masked.
        embed: how marks are embedded; see `DataEmbedding`.
        standardize: whether each window of `x_enc` is standardised, and the forecast scaled back.
        dialect: a name in `DIALECTS`, or a `Dialect`.
    """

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
        conv_hidden_size: int | None = 32,
        encoder_layers: int | Sequence[int] = 2,
        decoder_layers: int = 1,
        factor: int = 3,
        dropout: float = 0.05,
        activation: str = "gelu",
        distil: bool = True,
        attention: str = "prob",
        causal: bool = True,
        embed: str = "timeF",
        standardize: bool = False,
        dialect: str | Dialect = "default",
        rngs: nnx.Rngs,
    ) -> None:
        depths = encoder_layers if isinstance(encoder_layers, Sequence) else [encoder_layers]
        at_least(1, enc_in=enc_in, dec_in=dec_in, c_out=c_out, pred_len=pred_len, hidden_size=hidden_size)
        at_least(1, encoder_layers=min(depths, default=0), decoder_layers=decoder_layers)
        if standardize and enc_in != c_out and 1 not in (enc_in, c_out):
            raise ValueError(f"standardize scales outputs as the inputs, got enc_in={enc_in} and c_out={c_out}.")
        if not isinstance(dialect, Dialect):
            dialect = dialect_named(dialect, DIALECTS)
        self.enc_in, self.dec_in, self.pred_len = enc_in, dec_in, pred_len
        self.standardize = standardize

        shared: dict[str, Any] = {"hidden_size": hidden_size, "dropout": dropout, "rngs": rngs}
        embedding: dict[str, Any] = dict(
            shared, exog_input_size=mark_size, embed=embed, use_bias=dialect.embedding_bias
        )
        layer = dict(shared, n_head=n_head, conv_hidden_size=conv_hidden_size, activation=activation)
        layer["factor"] = choose("attention", attention, {"prob": factor, "full": None})

        self.enc_embedding = DataEmbedding(c_in=enc_in, **embedding)
        self.dec_embedding = DataEmbedding(c_in=dec_in, **embedding)
        encoders = [_encoder(depth, distil, dialect, layer) for depth in depths]
        self.encoder = EncoderStack(encoders) if isinstance(encoder_layers, Sequence) else encoders[0]
        projection = Linear(hidden_size, c_out, rngs=rngs)
        self.decoder = TransDecoder(
            [_decoder_layer(causal, dialect, layer) for _ in range(decoder_layers)],
            norm=LayerNorm(hidden_size),
            projection=projection if dialect.projection_in_decoder else None,
        )
        self.projection = None if dialect.projection_in_decoder else projection

    def forecast(
        self,
        x_enc: jax.Array,
        x_mark_enc: jax.Array | None,
        x_dec: jax.Array,
        x_mark_dec: jax.Array | None,
        *,
        sample_key: jax.Array | None = None,
        deterministic: bool | None = None,
    ) -> jax.Array:
        """`[B, pred_len, c_out]` from `x_enc` `[B, L, enc_in]` and `x_dec` `[B, label_len + pred_len, dec_in]`.

        ProbSparse attention needs `sample_key` in every mode. `deterministic` turns dropout off and makes BatchNorm
        use its running statistics; `None` follows `.train()` and `.eval()`.
        """
        check_sequence("x_enc", x_enc, self.enc_in)
        check_sequence("x_dec", x_dec, self.dec_in)
        if x_dec.shape[1] < self.pred_len:
            raise ValueError(
                f"x_dec must end with the pred_len={self.pred_len} steps to forecast, got {x_dec.shape[1]} steps. "
                f"Build it with decoder_input."
            )
        if self.standardize:
            mean, variance = moments(jax.lax.stop_gradient(x_enc), 1)
            deviation = jnp.sqrt(variance + 1e-5)
            x_enc = (x_enc - mean) / deviation

        encoder_key, decoder_key = split_key(sample_key, 2)
        history = self.enc_embedding(x_enc, x_mark_enc, deterministic)
        memory = self.encoder(history, sample_key=encoder_key, deterministic=deterministic)
        start = self.dec_embedding(x_dec, x_mark_dec, deterministic)
        decoded = self.decoder(start, memory, sample_key=decoder_key, deterministic=deterministic)
        if self.projection is not None:
            decoded = self.projection(decoded)
        forecast = decoded[:, -self.pred_len :]
        return forecast * deviation + mean if self.standardize else forecast


class Seq2SeqInformer(InformerBase):
    """The Informer as Informer2020, TSLib and TFB call it: `(x_enc, x_mark_enc, x_dec, x_mark_dec)`."""

    __call__ = InformerBase.forecast


def _encoder(depth: int, distil: bool, dialect: Dialect, layer: dict[str, Any]) -> TransEncoder:
    width, distillations = layer["hidden_size"], depth - 1 if distil else 0
    return TransEncoder(
        [TransEncoderLayer(**layer, interleave_heads=dialect.interleave_heads) for _ in range(depth)],
        [ConvLayer(width, padding=dialect.distil_padding, rngs=layer["rngs"]) for _ in range(distillations)],
        norm=LayerNorm(width),
    )


def _decoder_layer(causal: bool, dialect: Dialect, layer: dict[str, Any]) -> TransDecoderLayer:
    return TransDecoderLayer(
        **layer,
        causal=causal,
        full_cross_attention=dialect.full_cross_attention,
        interleave_self=dialect.interleave_heads or dialect.mix,
        interleave_cross=dialect.interleave_heads,
    )
