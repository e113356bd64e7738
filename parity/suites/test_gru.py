"""GRU against neuralforecast."""

from parity.suites.forecasters import configs, forecaster
from parity.suites.recurrent import DECODER, ENCODER, stepwise

direct = forecaster(
    "GRU",
    configs=configs("futr", "hist", "stat", **ENCODER, **DECODER),
    examples=[{"h": 5, "input_size": 3, "batch": 2, "encoder_hidden_size": 4, "decoder_hidden_size": 3}],  # upsamples
    full_size={"h": 12, "input_size": 36, "batch": 4, "futr_exog_size": 2, "hist_exog_size": 1, "stat_exog_size": 1},
)

RECURRENT = configs("futr", "hist", "stat", **ENCODER, recurrent=[True], steps=range(1, 7))
recurrent = forecaster("GRU", configs=RECURRENT, vary_shapes=[0, 1])
carried_state = stepwise("GRU", configs=RECURRENT)
