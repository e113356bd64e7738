"""BiTCN against neuralforecast."""

from parity.suites.forecasters import FEATURES, FULL_SIZE, configs, fails_upstream, forecaster

model = forecaster(
    "BiTCN",
    configs=configs("futr", "hist", "stat", input_size=range(2, 9), hidden_size=[3, 4], dropout=[0.0, 0.3]),
    full_size=FULL_SIZE | FEATURES,
)

one_step = fails_upstream(
    "BiTCN",
    reason="A window of one step gets no convolution. The port refuses it.",
    configs=configs(input_size=[1]),
    error=TypeError,
    match="must be Tensor, not int",
)
