"""MLPMultivariate against neuralforecast."""

from parity.suites.forecasters import FEATURES, FULL_SIZE, configs, forecaster
from parity.suites.multivariate import SERIES

model = forecaster(
    "MLPMultivariate",
    configs=configs("futr", "hist", "stat", **SERIES, num_layers=[1, 2, 3], hidden_size=[4, 5]),
    full_size=FULL_SIZE | FEATURES | {"n_series": 3},
)
