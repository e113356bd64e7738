"""PatchTST against neuralforecast."""

from typing import Any

from hypothesis import strategies as st

import parity
from parity.suites.forecasters import Config, configs, fails_upstream, forecaster

TINY: dict[str, Any] = {
    "h": 3,
    "input_size": 7,
    "batch": 2,
    "hidden_size": 4,
    "n_heads": 2,
    "patch_len": 3,
    "stride": 2,
}


def rate_follows_mode(model: Any, c: Config) -> None:
    def set_rate(attention: Any, args: Any) -> None:
        attention.attn_dropout.p = c.get("attn_dropout", 0.0) if attention.training else 0.0

    for layer in model.model.backbone.encoder.layers:
        layer.self_attn.sdp_attn.register_forward_pre_hook(set_rate)


DROPOUT_IN_EVAL = parity.Deviation(
    "dropout in eval",
    reason="Without residual attention, neuralforecast drops attention weights in eval mode too.",
    patch=rate_follows_mode,
    shows=lambda c: not c.get("res_attention", True) and c.get("attn_dropout", 0) > 0,
)

model = forecaster(
    "PatchTST",
    configs=configs(
        input_size=range(3, 12),
        batch=[2, 3],  # batch norm cannot train on one window of one patch
        hidden_size=[4, 6],
        n_heads=[1, 2],
        linear_hidden_size=[5],
        patch_len=[2, 3, 16],
        stride=[1, 2, 4],
        encoder_layers=[1, 2],
        dropout=[0.0, 0.3],
        head_dropout=[0.0, 0.1],
        attn_dropout=[0.0, 0.2],
        revin=[True, False],
        revin_affine=[False, True],
        revin_subtract_last=[True, False],
        activation=["gelu", "relu"],
        res_attention=[True, False],
        batch_normalization=[False, True],
        learn_pos_embed=[True, False],
    ),
    examples=[  # options that act only together
        TINY | {"encoder_layers": 2, "attn_dropout": 0.2, "revin_affine": True, "revin_subtract_last": True},
        TINY | {"encoder_layers": 1, "res_attention": False, "revin_subtract_last": False},
    ],
    deviations=[DROPOUT_IN_EVAL],
)

neuralforecast_dialect = forecaster(
    "PatchTST",
    dialect="neuralforecast",
    configs=st.just(TINY | {"encoder_layers": 1, "res_attention": False, "attn_dropout": 0.2}),
    full_size={"h": 24, "input_size": 96, "batch": 4},
)

uneven_heads = fails_upstream(
    "PatchTST",
    reason="The heads must share the width evenly. The port refuses it too.",
    configs=configs(hidden_size=[5], n_heads=[2]),
    error=AssertionError,
    match="must be divisible by n_heads",
)
