"""MLP against neuralforecast."""

from parity.suites.forecasters import FEATURES, FULL_SIZE, configs, forecaster

model = forecaster(
    "MLP",
    configs=configs("futr", "hist", "stat", num_layers=[1, 2, 3], hidden_size=[4, 5]),
    full_size=FULL_SIZE | FEATURES,
)
