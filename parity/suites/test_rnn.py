"""RNN against neuralforecast."""

from typing import Any

from hypothesis import strategies as st

import parity
from parity.suites.forecasters import FEATURES, Config, configs, forecaster
from parity.suites.recurrent import DECODER, ENCODER, stepwise


def use_the_activation(model: Any, c: Config) -> None:
    model.hist_encoder.mode = f"RNN_{model.encoder_activation.upper()}"


ALWAYS_TANH = parity.Deviation(
    "activation is ignored",
    reason="neuralforecast's encoder uses tanh, whatever encoder_activation says.",
    patch=use_the_activation,
    shows=lambda c: c.get("encoder_activation") == "relu",
)

ELMAN: dict[str, Any] = ENCODER | {"encoder_activation": ["tanh", "relu"]}

direct = forecaster(
    "RNN",
    configs=configs("futr", "hist", "stat", **ELMAN, **DECODER),
    examples=[{"h": 5, "input_size": 3, "batch": 2, "encoder_hidden_size": 4, "decoder_hidden_size": 3}],  # upsamples
    deviations=[ALWAYS_TANH],
    full_size={"h": 12, "input_size": 36, "batch": 4} | FEATURES,
)

RECURRENT = configs("futr", "hist", "stat", **ELMAN, recurrent=[True], steps=range(1, 7))
recurrent = forecaster("RNN", configs=RECURRENT, vary_shapes=[0, 1], deviations=[ALWAYS_TANH])
carried_state = stepwise("RNN", configs=RECURRENT, deviations=[ALWAYS_TANH])

neuralforecast_dialect = forecaster(
    "RNN",
    dialect="neuralforecast",
    configs=st.just(
        {"h": 2, "input_size": 3, "batch": 2, "encoder_activation": "relu", "encoder_n_layers": 1, "decoder_layers": 1}
    ),
)
