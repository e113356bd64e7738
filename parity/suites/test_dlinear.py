"""DLinear against neuralforecast."""

from parity.suites.forecasters import configs, fails_upstream, forecaster

model = forecaster(
    "DLinear",
    configs=configs(moving_avg_window=[1, 3, 5, 25]),
    full_size={"h": 24, "input_size": 96, "batch": 4},
)

even_window = fails_upstream(
    "DLinear",
    reason="An even window has no centre.",
    configs=configs(moving_avg_window=[2, 4]),
    error=Exception,
    match="should be uneven",
)
