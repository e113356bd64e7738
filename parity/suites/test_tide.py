"""TiDE against neuralforecast."""

from typing import Any

from hypothesis import strategies as st

import parity
from parity.suites.forecasters import FEATURES, FULL_SIZE, Config, configs, forecaster


def remove_narrow_norms(model: Any, c: Config) -> None:
    for block in list(model.modules()):
        if hasattr(block, "norm") and block.norm.normalized_shape == (1,):
            block.layernorm, block.norm = False, None


def has_narrow_norm(c: Config) -> bool:
    projects_to_one = c.get("temporal_width") == 1 and c["futr_exog_size"] + c["hist_exog_size"] > 0
    return c.get("layernorm", True) and (c.get("outputs", 1) == 1 or projects_to_one)


NORM_OF_ONE_VALUE = parity.Deviation(
    "norm of one value",
    reason="neuralforecast normalises a block's output even if it is one value, which leaves only the norm's bias. So "
    "with a point loss its forecast is linear in the target and ignores all features.",
    patch=remove_narrow_norms,
    shows=has_narrow_norm,
)

SMALL = {"hidden_size": 5, "decoder_output_dim": 3, "temporal_decoder_dim": 4}

model = forecaster(
    "TiDE",
    configs=configs(
        "futr",
        "hist",
        "stat",
        hidden_size=[4, 5],
        decoder_output_dim=[3, 4],
        temporal_decoder_dim=[2, 3],
        dropout=[0.0, 0.3],
        layernorm=[True, False],
        num_encoder_layers=[1, 2],
        num_decoder_layers=[1, 2],
        temporal_width=[1, 3],
    ),
    examples=[{"h": 2, "input_size": 3, "batch": 2, "futr_exog_size": 2} | SMALL],  # has an unused projection
    deviations=[NORM_OF_ONE_VALUE],
    full_size=FULL_SIZE | FEATURES,
)

neuralforecast_dialect = forecaster(
    "TiDE", dialect="neuralforecast", configs=st.just({"h": 2, "input_size": 3, "batch": 2} | SMALL)
)
