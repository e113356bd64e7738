"""The Informer's eight layers against neuralforecast."""

from typing import Any

import parity
from chronax import informer_layers as layers
from chronax.layers.positions import PositionalEmbedding
from parity.suites import informer_cases as cases
from parity.suites.forecasters import ORACLE
from parity.suites.informer_cases import FEED_FORWARD, HEADS, configs, jax_side, sequence, torch_side
from parity.suites.informer_upstream import (
    BATCH_LEAK,
    DISTILLING_PADDING,
    HEAD_TRANSPOSE,
    attention,
    decoder_layer,
    encoder_layer,
    upstream,
)
from parity.suites.positions import POSITION_TABLE, exact_position_table


def with_no_mask(module: Any, *args: Any) -> Any:
    return module(*args, attn_mask=None)


position_code = parity.Port(
    configs=configs(hidden_size=[2, 16], length=[1, 720], batch=[1]),
    reference=lambda c: upstream("PositionalEmbedding")(c["hidden_size"]),
    port=lambda c, rngs: PositionalEmbedding(c["hidden_size"]),
    inputs=sequence("hidden_size"),
    constants={"pe": exact_position_table},
    **ORACLE,
)

token_embedding = parity.Port(
    configs=configs(c_in=[1, 4], hidden_size=[4, 7], length=range(1, 9)),
    reference=lambda c: upstream("TokenEmbedding")(c["c_in"], c["hidden_size"]),
    port=jax_side(layers.TokenEmbedding),
    inputs=sequence("c_in"),
    **ORACLE,
)

time_feature_embedding = parity.Port(
    configs=configs(input_size=[1, 4], hidden_size=[4, 7]),
    reference=lambda c: upstream("TimeFeatureEmbedding")(c["input_size"], c["hidden_size"]),
    port=jax_side(layers.TimeFeatureEmbedding),
    inputs=sequence("input_size"),
    **ORACLE,
)

data_embedding = parity.Port(
    configs=configs(c_in=[1, 3], exog_input_size=[0, 4], hidden_size=[6], dropout=[0.25]),
    reference=lambda c: upstream("DataEmbedding")(**cases.options(c)),
    port=jax_side(layers.DataEmbedding),
    inputs=cases.series_and_marks,
    constants=POSITION_TABLE,
    **ORACLE,
)

attention_layer = parity.Port(
    configs=configs(HEADS, cross_length=range(3, 13), mask_flag=[False, True]),
    reference=torch_side(attention),
    port=jax_side(layers.AttentionLayer),
    inputs=cases.queries_keys_values,
    call_reference=with_no_mask,
    deviations=[HEAD_TRANSPOSE, BATCH_LEAK],
    examples=[
        dict(batch=3, length=9, cross_length=6, hidden_size=8, n_head=1, factor=1, mask_flag=False),
        dict(batch=2, length=8, cross_length=8, hidden_size=8, n_head=2, factor=2, mask_flag=True),
    ],
    **ORACLE,
)

conv_layer = parity.Port(
    configs=configs(c_in=[1, 4], length=range(2, 13)),
    reference=lambda c: upstream("ConvLayer")(c["c_in"]),
    port=jax_side(layers.ConvLayer),
    inputs=sequence("c_in"),
    deviations=[DISTILLING_PADDING],
    **ORACLE,
)

# Where dropout takes a whole step, an offset in the input reaches norm1, and tests how it finds a variance.
MOSTLY_DROPPED = dict(batch=3, length=7, hidden_size=6, n_head=4, factor=1, conv_hidden_size=5, dropout=0.75)

trans_encoder_layer = parity.Port(
    examples=[MOSTLY_DROPPED | {"activation": "gelu"}],
    configs=configs(HEADS, FEED_FORWARD),
    reference=torch_side(encoder_layer),
    port=jax_side(layers.TransEncoderLayer),
    inputs=sequence("hidden_size"),
    deviations=[HEAD_TRANSPOSE, BATCH_LEAK],
    **ORACLE,
)

trans_decoder_layer = parity.Port(
    examples=[MOSTLY_DROPPED | {"activation": "gelu", "cross_length": 4}],
    configs=configs(HEADS, FEED_FORWARD, cross_length=range(3, 13)),
    reference=torch_side(decoder_layer),
    port=jax_side(layers.TransDecoderLayer),
    inputs=cases.sequence_and_cross,
    deviations=[HEAD_TRANSPOSE, BATCH_LEAK],
    **ORACLE,
)

ATTENTION_FAILS: dict[str, Any] = {
    "reference": torch_side(attention),
    "inputs": lambda c: [*cases.queries_keys_values(c), None],
    "error": (IndexError, RuntimeError),
    **ORACLE,
}

length_one = parity.Raises(
    reason="ln 1 is 0, so no key is sampled. The port samples at least one.",
    configs=configs(HEADS, length=[1], cross_length=[1], mask_flag=[False, True]),
    match="Expected reduction dim . to have non-zero size",
    **ATTENTION_FAILS,
)

one_sampled_key = parity.Raises(
    reason="The axis of the sampled keys is dropped when it has size 1.",
    configs=configs(HEADS, batch=[3], n_head=[2, 4], factor=[1], cross_length=[2], mask_flag=[False]),
    match="indexing tensors could not be broadcast|selected index k out of range",
    **ATTENTION_FAILS,
)

odd_width = parity.Raises(
    reason="The position table has one cosine too many. The port ends on a sine.",
    configs=configs(hidden_size=[3, 7]),
    reference=lambda c: upstream("PositionalEmbedding")(c["hidden_size"]),
    inputs=sequence("hidden_size"),
    error=RuntimeError,
    match="expanded size of the tensor",
    **ORACLE,
)
