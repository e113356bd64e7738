"""Residual blocks, and the model that stacks them."""

from collections.abc import Callable

import jax
from flax import nnx

from chronax.layers import Linear
from chronax.layers.options import at_least, choose
from chronax.models.encoder_decoder import EncoderDecoder
from chronax.models.xlstm.matrix import MatrixLayer
from chronax.models.xlstm.parts import HeadNorm
from chronax.models.xlstm.scalar import GatedFeedForward, ScalarLayer


class Block(nnx.Module):
    """x + layer(norm(x)), and then the same with `ffn`, if there is one."""

    def __init__(self, width: int, layer: MatrixLayer | ScalarLayer, ffn: GatedFeedForward | None = None) -> None:
        self.xlstm_norm, self.xlstm, self.ffn = HeadNorm(width), layer, ffn
        if ffn is not None:
            self.ffn_norm = HeadNorm(width)

    def __call__(self, x: jax.Array) -> jax.Array:
        x = x + self.xlstm(self.xlstm_norm(x))
        return x if self.ffn is None else x + self.ffn(self.ffn_norm(x))


class BlockStack(nnx.Module):
    """`blocks` in turn, then a norm."""

    def __init__(self, blocks: list[Block], width: int) -> None:
        self.blocks = nnx.Sequential(*blocks)
        self.post_blocks_norm = HeadNorm(width)

    def __call__(self, x: jax.Array) -> jax.Array:
        return self.post_blocks_norm(self.blocks(x))


class xLSTM(EncoderDecoder):
    """Univariate windows -> `[B, h, outputs]`.

    Blocks of the kind `backbone`, "mLSTM" or "sLSTM", encode the past. A linear map along time gives h states, and an
    MLP decodes each. `encoder_bias` applies to mLSTM blocks only. `recurrent` has no effect, as in neuralforecast.
    """

    def __init__(
        self,
        h: int,
        input_size: int = -1,
        *,
        futr_exog_size: int = 0,
        hist_exog_size: int = 0,
        stat_exog_size: int = 0,
        outputs: int = 1,
        encoder_n_blocks: int = 2,
        encoder_hidden_size: int = 128,
        encoder_bias: bool = True,
        encoder_dropout: float = 0.1,
        decoder_hidden_size: int = 128,
        decoder_layers: int = 2,
        decoder_dropout: float = 0.0,
        decoder_activation: str | None = None,
        backbone: str = "mLSTM",
        recurrent: bool = False,
        rngs: nnx.Rngs,
    ) -> None:
        super().__init__(h, input_size, outputs, futr=futr_exog_size, hist=hist_exog_size, stat=stat_exog_size)
        at_least(1, encoder_n_blocks=encoder_n_blocks, encoder_hidden_size=encoder_hidden_size)
        width, depth = encoder_hidden_size, encoder_n_blocks

        def matrix_block(index: int) -> Block:
            return Block(width, MatrixLayer(width, depth, bias=encoder_bias, dropout=encoder_dropout, rngs=rngs))

        def scalar_block(index: int) -> Block:
            layer = ScalarLayer(width, index / max(depth - 1, 1), dropout=encoder_dropout, rngs=rngs)
            return Block(width, layer, GatedFeedForward(width, depth, rngs=rngs))

        kinds: dict[str, Callable[[int], Block]] = {"mLSTM": matrix_block, "sLSTM": scalar_block}
        self.feature_projection = Linear(self.n_features, width, rngs=rngs)
        self.hist_encoder = BlockStack(list(map(choose("backbone", backbone, kinds), range(depth))), width)
        self.temporal_projection = Linear(self.input_size, h, rngs=rngs)
        self._add_decoder(
            width, decoder_hidden_size, decoder_layers, decoder_activation or "GELU", rngs, decoder_dropout
        )

    def _encode(self, x: jax.Array) -> jax.Array:
        return self.temporal_projection(self.hist_encoder(self.feature_projection(x)).mT).mT
