"""NLinear against neuralforecast."""

from parity.suites.forecasters import FULL_SIZE, configs, forecaster

model = forecaster("NLinear", configs=configs(), full_size=FULL_SIZE)
