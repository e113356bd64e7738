"""The Informer's layers. Arrays are `[batch, length, channels]`; docs/informer.md gives the formulas."""

from chronax.layers.attention import AttentionLayer
from chronax.layers.circular import ConvLayer
from chronax.layers.embeddings import DataEmbedding, TimeFeatureEmbedding, TokenEmbedding
from chronax.layers.positions import sinusoid_position_embedding
from chronax.layers.transformer import TransDecoderLayer, TransEncoderLayer

__all__ = [
    "AttentionLayer",
    "ConvLayer",
    "DataEmbedding",
    "TimeFeatureEmbedding",
    "TokenEmbedding",
    "TransDecoderLayer",
    "TransEncoderLayer",
    "sinusoid_position_embedding",
]
