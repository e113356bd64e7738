"""The Informer against the torch reference: with no need of neuralforecast, and also where neuralforecast raises."""

from typing import Any

import parity
from chronax import informer_layers as layers
from chronax.layers.positions import PositionalEmbedding
from chronax.models import informer
from chronax_reference import informer as reference
from parity.suites import informer_cases as cases
from parity.suites.informer_cases import FEED_FORWARD, HEADS, configs, jax_side, sequence, torch_side
from parity.suites.positions import POSITION_TABLE, exact_position_table


def pair(name: str, ports: Any = layers, **declaration: Any) -> parity.Port:
    """The `Port` of the class that both sides call `name`."""
    sides = torch_side(getattr(reference, name)), jax_side(getattr(ports, name))
    return parity.Port(reference=sides[0], port=sides[1], oracle="reference", **declaration)


position_code = parity.Port(
    configs=configs(hidden_size=[1, 7, 8], length=[1, 96], batch=[1]),
    reference=torch_side(reference.PositionalEmbedding),
    port=lambda c, rngs: PositionalEmbedding(c["hidden_size"]),
    inputs=sequence("hidden_size"),
    constants={"pe": exact_position_table},
    oracle="reference",
)

token_embedding = pair(
    "TokenEmbedding",
    configs=configs(c_in=[1, 4], hidden_size=[5], length=range(1, 9), use_bias=[False, True]),
    inputs=sequence("c_in"),
)

time_feature_embedding = pair(
    "TimeFeatureEmbedding",
    configs=configs(input_size=[1, 4], hidden_size=[5], use_bias=[False, True]),
    inputs=sequence("input_size"),
)

data_embedding = pair(
    "DataEmbedding",
    configs=configs(c_in=[2], exog_input_size=[4, 5], hidden_size=[5, 6], dropout=[0.25], embed=["fixed", "learned"]),
    inputs=cases.series_and_marks,
    constants=POSITION_TABLE,
    examples=[dict(batch=2, length=1, c_in=1, exog_input_size=0, hidden_size=5, dropout=0.25)],
)

attention_layer = pair(
    "AttentionLayer",
    configs=configs(
        HEADS,
        cross_length=range(3, 13),
        factor=[1, 5, None],
        mask_flag=[False, True],
        interleave_heads=[False, True],
        attention_dropout=[0.25],
    ),
    inputs=cases.queries_keys_values,
    examples=[
        dict(batch=3, length=1, cross_length=1, hidden_size=5, n_head=2, factor=1, mask_flag=True),
        dict(batch=3, length=7, cross_length=2, hidden_size=5, n_head=2, factor=1, mask_flag=False),  # one sampled key
        dict(batch=3, length=9, cross_length=9, hidden_size=5, n_head=1, factor=1, mask_flag=True),
    ],
)

conv_layer = pair(
    "ConvLayer", configs=configs(c_in=[3], batch=[2, 3], length=[1, 6, 7], padding=[1, 2]), inputs=sequence("c_in")
)

trans_encoder_layer = pair(
    "TransEncoderLayer",
    configs=configs(HEADS, FEED_FORWARD, hidden_size=[5, 8], factor=[1, None]),
    inputs=sequence("hidden_size"),
)

trans_decoder_layer = pair(
    "TransDecoderLayer",
    configs=configs(HEADS, FEED_FORWARD, cross_length=range(1, 9), factor=[1], full_cross_attention=[False, True]),
    inputs=cases.sequence_and_cross,
)

MODEL: dict[str, Any] = {"enc_in": [3], "dec_in": [2], "c_out": [3], "pred_len": [1, 4], "cross_length": [0, 3]}

model = pair(
    "Seq2SeqInformer",
    informer,
    configs=configs(
        MODEL,
        FEED_FORWARD,
        length=range(6, 13),
        hidden_size=[7],
        n_head=[2],
        factor=[1],
        encoder_layers=[2, [2, 1]],
        mark_size=[0, 2],
        embed=["timeF"],
        standardize=[False, True],
        dialect=["default", "informer2020", "tslib"],
    ),
    inputs=cases.seq2seq,
    constants=POSITION_TABLE,
)
