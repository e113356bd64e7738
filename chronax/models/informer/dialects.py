"""The ways in which the Informers differ. Trained weights are right only in the dialect that they were trained in."""

from dataclasses import dataclass


@dataclass(frozen=True, kw_only=True)
class Dialect:
    """The defaults are the documented layers.

    Attributes:
        interleave_heads: every attention merges its heads without moving the head axis behind the time axis.
        mix: the decoder's self-attention does so.
        distil_padding: the padding of the distilling convolution. 2 lengthens the sequence by two steps.
        full_cross_attention: cross-attention is full, with dropout on its weights.
        embedding_bias: the token and linear time embeddings have a bias.
        projection_in_decoder: the last projection is `decoder.projection`, and not `projection`.
    """

    interleave_heads: bool = False
    mix: bool = False
    distil_padding: int = 1
    full_cross_attention: bool = False
    embedding_bias: bool = False
    projection_in_decoder: bool = True


_TSLIB = Dialect(interleave_heads=True, distil_padding=2)

DIALECTS = {
    "default": Dialect(),
    "informer2020": Dialect(mix=True, full_cross_attention=True, embedding_bias=True, projection_in_decoder=False),
    "neuralforecast": _TSLIB,
    "tfb": _TSLIB,
    "tslib": _TSLIB,
}
