"""The Temporal Fusion Transformer against neuralforecast."""

import importlib
from typing import Any

import parity
from chronax.models.tft.gates import ACTIVATIONS, GRN
from parity.suites.forecasters import ORACLE, Config, configs, fails_upstream, forecaster


def upstream_grn(c: Config) -> Any:
    grn = importlib.import_module("neuralforecast.models.tft").GRN
    return grn(4, 4, c["out_features"], context_hidden_size=4, activation=c["activation"])


gated_residual_network = parity.Port(
    configs=parity.options(activation=list(ACTIVATIONS), out_features=[None, 1, 3]),
    reference=upstream_grn,
    port=lambda c, rngs: GRN(4, 4, context=True, **c, rngs=rngs),
    inputs=lambda c: [parity.floats(2, 3, 4), parity.floats(2, 4)],
    **ORACLE,
)

model = forecaster(
    "TFT",
    configs=configs(
        "futr",
        "hist",
        "stat",
        tgt_size=[1, 2],
        hidden_size=[4, 6],
        n_head=[1, 2],
        attn_dropout=[0.0, 0.2],
        dropout=[0.0, 0.3],
        grn_activation=["ELU", "Tanh"],
        rnn_type=["lstm", "gru"],
        n_rnn_layers=[1, 2],
        one_rnn_initial_state=[False, True],
    ),
    full_size={"h": 12, "input_size": 36, "batch": 2, "stat_exog_size": 1},
)

glu_activation = fails_upstream(
    "TFT",
    reason="GLU halves the width that the next layer expects.",
    configs=configs(hidden_size=[4], grn_activation=["GLU"]),
    error=RuntimeError,
    match="shapes cannot be multiplied",
)
