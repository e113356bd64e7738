"""LSTM against neuralforecast."""

from parity.suites.forecasters import configs, fails_upstream, forecaster
from parity.suites.recurrent import DECODER, ENCODER, stepwise

direct = forecaster(
    "LSTM",
    configs=configs("futr", "hist", "stat", **ENCODER, **DECODER),
    examples=[{"h": 5, "input_size": 3, "batch": 2, "encoder_hidden_size": 4, "decoder_hidden_size": 3}],  # upsamples
    full_size={"h": 12, "input_size": 36, "batch": 4, "futr_exog_size": 2, "hist_exog_size": 1, "stat_exog_size": 1},
)

RECURRENT = configs("futr", "hist", "stat", **ENCODER, recurrent=[True], steps=range(1, 7))
recurrent = forecaster("LSTM", configs=RECURRENT, vary_shapes=[0, 1])
carried_state = stepwise("LSTM", configs=RECURRENT)

narrow_state = fails_upstream(
    "LSTM",
    reason="A recurrent LSTM projects its state down to its outputs, so the state must be wider.",
    configs=configs(recurrent=[True], steps=[4], loss=["quantile"], encoder_hidden_size=[2, 3]),
    error=ValueError,
    match="proj_size has to be smaller",
)
