"""StemGNN against neuralforecast."""

import dataclasses
from typing import Any

import torch

import parity
from parity.suites.forecasters import Config, configs, fails_upstream
from parity.suites.multivariate import SERIES, per_series
from parity.suites.patching import replace_calls


def stop_the_slope(model: Any, c: Config) -> None:
    replace_calls(model, torch.sqrt, lambda model, arguments, degree: torch.where(degree == 0, 0, degree).sqrt())


NAN_GRADIENT = parity.Deviation(
    "NaN gradient",
    reason="When dropout takes all of a series' edges, neuralforecast differentiates a square root at 0, and its "
    "gradients become NaN. No forecast depends on that, so neither dialect reproduces it.",
    patch=stop_the_slope,
    shows=lambda c: c["dropout_rate"] > 0,
)

CUT_OFF = {"h": 2, "input_size": 3, "batch": 1, "n_series": 2, "outputs": 1, "multi_layer": 1, "dropout_rate": 0.5}

model, neuralforecast_dialect = per_series(
    "StemGNN",
    configs=configs(**SERIES, multi_layer=[1, 2], dropout_rate=[0.0, 0.3], leaky_rate=[0.2, 0.6]),
    small={"multi_layer": 1, "dropout_rate": 0.0},
    examples=[CUT_OFF],
    deviations=[NAN_GRADIENT],
    full_size={"input_size": 36},
)
neuralforecast_dialect = dataclasses.replace(neuralforecast_dialect, examples=[CUT_OFF], deviations=[NAN_GRADIENT])

other_depths = fails_upstream(
    "StemGNN",
    reason="It is written for two blocks. The port refuses other numbers too.",
    configs=configs(**SERIES, n_stacks=[1, 3]),
    error=Exception,
    match="only supports n_stacks=2",
)
