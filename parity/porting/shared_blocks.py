"""neuralforecast's blocks that `chronax.layers` already has. A skeleton uses those, and writes no class for them."""

from collections.abc import Callable
from typing import Any, NamedTuple

from torch import nn

from parity.porting.code import enclosed, literal


class Parts(NamedTuple):
    """Source code for a block's parts: `setting("conv.in_channels")`, `setting("pe", 2)` and `child("norm")`."""

    setting: Callable[..., str]
    child: Callable[[str], str]


Arguments = Callable[[Any, Parts], list[str] | None]  # `None` if the layer cannot stand for this instance
_RNGS = "rngs=rngs"


def _named(parts: Parts, **settings: str) -> list[str]:
    return [f"{option}={parts.setting(name)}" for option, name in settings.items()]


def _plain(*settings: str, rngs: bool = True, **named: str) -> Arguments:
    return lambda block, parts: [*map(parts.setting, settings), *_named(parts, **named), *[_RNGS] * rngs]


def _data_embedding(block: Any, parts: Parts) -> list[str]:
    marks = parts.setting("temporal_embedding.embed.in_features") if block.temporal_embedding else "0"
    token = "value_embedding.tokenConv"
    return [
        *_named(parts, c_in=f"{token}.in_channels", hidden_size=f"{token}.out_channels", dropout="dropout.p"),
        f"exog_input_size={marks}",
        f"pos_embedding={block.position_embedding is not None}",
        _RNGS,
    ]


def _calendar(block: Any, parts: Parts) -> list[str]:
    learned = isinstance(block.hour_embed, nn.Embedding)
    width = parts.setting("hour_embed.embedding_dim" if learned else "hour_embed.emb.embedding_dim")
    return [str(len(list(block.children()))), width, f"{learned=}", _RNGS]


def _mlp(block: Any, parts: Parts) -> list[str]:
    last = len(block.layers) - 1
    sizes = [parts.setting("layers.0.in_features"), parts.setting(f"layers.{last}.out_features")]
    sizes += [*_named(parts, hidden_size="layers.0.out_features"), f"num_layers={last // 3 + 1}"]
    if last:
        sizes += [f"activation={literal(type(block.activation).__name__)}", *_named(parts, dropout="layers.2.p")]
    return [*sizes, _RNGS]


def _revin(block: Any, parts: Parts) -> list[str] | None:
    if block.eps != 1e-5 or getattr(block, "non_norm", False):
        return None
    options = [parts.setting("num_features"), f"affine={block.affine}"]
    if hasattr(block, "subtract_last"):  # the multivariate one has neither this nor a guard
        options += [f"subtract_last={block.subtract_last}", "guard=1e-10"]
    return options


def _kind_of_attention(layer: Any) -> str | None:
    kind = type(getattr(layer, "inner_attention", None)).__name__
    return kind if kind in ("FullAttention", "ProbAttention") else None


def _is_causal(layer: Any) -> bool:
    """Full attention heeds its mask only if it also returns its weights."""
    inner = layer.inner_attention
    return bool(inner.mask_flag and (_kind_of_attention(layer) == "ProbAttention" or inner.output_attention))


def _heads(layer: Any, parts: Parts, path: str, *interleaves: str) -> list[str]:
    """The options for `layer`, an attention layer whose settings start with `path`."""
    options = _named(parts, hidden_size=f"{path}query_projection.in_features", n_head=f"{path}n_heads")
    if _kind_of_attention(layer) == "FullAttention":
        return [*options, "factor=None"]
    return [*options, *_named(parts, factor=f"{path}inner_attention.factor"), *(f"{each}=True" for each in interleaves)]


def _attention(block: Any, parts: Parts) -> list[str] | None:
    if not (kind := _kind_of_attention(block)):
        return None
    dropout = _named(parts, attention_dropout="inner_attention.dropout.p") if kind == "FullAttention" else []
    return [*_heads(block, parts, "", "interleave_heads"), f"mask_flag={_is_causal(block)}", *dropout, _RNGS]


def _feed_forward(block: Any, parts: Parts) -> list[str]:
    options = _named(parts, conv_hidden_size="conv1.out_channels", dropout="dropout.p")
    return [*options, f"activation={literal(block.activation.__name__)}", _RNGS]


def _encoder_layer(block: Any, parts: Parts) -> list[str] | None:
    if not _kind_of_attention(block.attention):
        return None
    return [*_heads(block.attention, parts, "attention.", "interleave_heads"), *_feed_forward(block, parts)]


def _decoder_layer(block: Any, parts: Parts) -> list[str]:
    heads = _heads(block.self_attention, parts, "self_attention.", "interleave_self", "interleave_cross")
    return [*heads, f"causal={_is_causal(block.self_attention)}", *_feed_forward(block, parts)]


def _encoder(block: Any, parts: Parts) -> list[str] | None:
    if block.norm is None or not all(_kind_of_attention(layer.attention) for layer in block.attn_layers):
        return None
    distilling = [parts.child("conv_layers")] if block.conv_layers else []
    return [parts.child("attn_layers"), *distilling, f"norm={parts.child('norm')}"]


def _decoder(block: Any, parts: Parts) -> list[str]:
    return [parts.child("layers"), f"norm={parts.child('norm')}", f"projection={parts.child('projection')}"]


def _dilated(block: Any, parts: Parts) -> list[str]:
    padding = f"padding=({parts.setting('padding_left')}, {parts.setting('padding_right')})"
    sizes = (parts.setting("weight", axis) for axis in (1, 0, 2))
    return [*sizes, padding, *_named(parts, dilation="dilation"), _RNGS]


def _seasonal_norm(block: Any, parts: Parts) -> list[str]:
    return [parts.setting("layernorm.normalized_shape", 0)]


_SERIES = _plain("value_embedding.in_features", "value_embedding.out_features", dropout="dropout.p")

# The block, as its module in neuralforecast and its name -> the layer in `chronax.layers`, and its arguments.
SHARED: dict[str, tuple[str, Arguments]] = {
    "_modules.AttentionLayer": ("AttentionLayer", _attention),
    "_modules.DataEmbedding": ("DataEmbedding", _data_embedding),
    "_modules.DataEmbedding_inverted": ("SeriesEmbedding", _SERIES),
    "_modules.MLP": ("MLP", _mlp),
    "_modules.PositionalEmbedding": ("PositionalEmbedding", lambda block, parts: [parts.setting("pe", 2)]),
    "_modules.RevIN": ("RevIN", _revin),
    "_modules.RevINMultivariate": ("RevIN", _revin),
    "_modules.SeriesDecomp": ("SeriesDecomposition", _plain("MovingAvg.kernel_size", rngs=False)),
    "_modules.TemporalEmbedding": ("TemporalEmbedding", _calendar),
    "_modules.TokenEmbedding": ("TokenEmbedding", _plain("tokenConv.in_channels", "tokenConv.out_channels")),
    "_modules.TransDecoder": ("TransDecoder", _decoder),
    "_modules.TransDecoderLayer": ("TransDecoderLayer", _decoder_layer),
    "_modules.TransEncoder": ("TransEncoder", _encoder),
    "_modules.TransEncoderLayer": ("TransEncoderLayer", _encoder_layer),
    "autoformer.LayerNorm": ("SeasonalNorm", _seasonal_norm),
    "bitcn.CustomConv1d": ("DilatedConv", _dilated),
    "fedformer.LayerNorm": ("SeasonalNorm", _seasonal_norm),
    "informer.ConvLayer": ("ConvLayer", lambda block, parts: [parts.setting("norm.num_features"), "padding=2", _RNGS]),
    "softs.DataEmbedding_inverted": ("SeriesEmbedding", _SERIES),
    "timexer.FlattenHead": ("FlattenHead", _plain("linear.in_features", "linear.out_features", dropout="dropout.p")),
}

# How to call those that are not called as the reference's block is.
CALLS = {
    "AttentionLayer": "(queries, keys, values, sample_key=None) gives no weights",
    "ConvLayer": "(x, use_running_average=None)",
    "DataEmbedding": "(x, x_mark, None)",
    "FlattenHead": "(tokens) takes [B, N, patches, D]",
    "RevIN": ".around(network, y) normalises y, calls the network and restores the scale",
    "SeriesEmbedding": "(x) takes any marks as further columns of x",
    "TransDecoder": "(x, cross), with sample_key= for ProbSparse attention",
    "TransEncoder": "(x) gives no weights, and takes sample_key= for ProbSparse attention",
}

# Blocks that one model defines for itself, and a layer that may spare writing them.
SIMILAR = {
    "dlinear.SeriesDecomp": "chronax.layers.SeriesDecomposition",
    "_modules.CausalConv1d": "chronax.layers.CausalConv",
    **{
        f"{model}.{name}": f"chronax.layers.decomposing.{name}"
        for model in ("autoformer", "fedformer")
        for name in ("Encoder", "EncoderLayer", "Decoder", "DecoderLayer")
    },
}


def upstream_name(block: nn.Module) -> str | None:
    """The key of `block` in the tables above, if its class is neuralforecast's."""
    origin = type(block).__module__
    return f"{origin.rpartition('.')[2]}.{type(block).__name__}" if origin.startswith("neuralforecast.") else None


def shared_block(block: nn.Module, parts: Parts) -> str | None:
    """The expression that builds the port of `block`, if `chronax.layers` has it."""
    if not (entry := SHARED.get(upstream_name(block) or "")):
        return None
    arguments = entry[1](block, parts)
    return None if arguments is None else enclosed(f"layers.{entry[0]}(", arguments)
