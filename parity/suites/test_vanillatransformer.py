"""VanillaTransformer against neuralforecast."""

from typing import Any

import parity
from parity.suites.forecasters import Config, configs, fails_upstream, forecaster
from parity.suites.positions import POSITION_TABLE


def apply_the_mask(model: Any, c: Config) -> None:
    """Only the path that also returns its attention weights heeds `mask_flag`."""
    for layer in model.decoder.layers:
        layer.self_attention.inner_attention.output_attention = True


DECODER_LOOKS_AHEAD = parity.Deviation(
    "decoder is not causal",
    reason="neuralforecast's fused attention ignores the decoder's mask, so a step attends to later ones.",
    patch=apply_the_mask,
    shows=lambda c: True,
)

model = forecaster(
    "VanillaTransformer",
    configs=configs(
        "futr",
        input_size=range(4, 10),
        hidden_size=[4, 6],
        conv_hidden_size=[5],
        decoder_input_size_multiplier=[0.2, 0.5, 0.7],
        n_head=[1, 2, 4],
        dropout=[0.0, 0.3],
        activation=["gelu", "relu"],
        encoder_layers=[1, 2],
        decoder_layers=[1, 2],
    ),
    constants=POSITION_TABLE,
    deviations=[DECODER_LOOKS_AHEAD],
)

neuralforecast_dialect = forecaster(
    "VanillaTransformer",
    dialect="neuralforecast",
    configs=configs(
        h=[3],
        input_size=[4],
        batch=[2],
        loss=["point"],
        hidden_size=[4],
        conv_hidden_size=[5],
        n_head=[2],
        encoder_layers=[1],
    ),
    constants=POSITION_TABLE,
    full_size={"h": 24, "input_size": 96, "batch": 2, "futr_exog_size": 2},
)

odd_width = fails_upstream(
    "VanillaTransformer",
    reason="The position table is built for an even width. The port takes any.",
    configs=configs(input_size=[4], hidden_size=[5, 7]),
    error=RuntimeError,
    match="expanded size of the tensor",
)
