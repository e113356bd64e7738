"""NBEATS against neuralforecast."""

from typing import Any

from parity.suites.forecasters import Config, configs, fails_upstream, forecaster

SMALL: dict[str, Any] = {"h": range(2, 8), "mlp_units": [[[5, 4]], [[4, 6], [6, 5]]]}


def has_enough_curves(c: Config) -> bool:
    return c["basis"] != "spline" or c["n_basis"] >= 3


model = forecaster(
    "NBEATS",
    configs=configs(
        **SMALL,
        stack_types=[["identity", "trend", "seasonality"], ["trend", "seasonality"], ["seasonality", "trend"]],
        n_blocks=[[1, 1, 1], [2, 1, 1]],
        shared_weights=[False, True],
        n_harmonics=[1, 2, 3],
        n_basis=[1, 2, 4],
        basis=["polynomial", "legendre", "chebyshev", "changepoint", "linear_hat", "piecewise_linear", "spline"],
        activation=["ReLU", "Softplus", "Tanh", "SELU", "LeakyReLU", "PReLU", "Sigmoid"],
    ).filter(has_enough_curves),
    examples=[
        {
            "h": 1,
            "input_size": 5,
            "batch": 2,
            "stack_types": ["identity"],
            "n_blocks": [3],
            "shared_weights": True,
            "mlp_units": [[4, 4], [4, 4]],
            "activation": "PReLU",
        }
    ],
    full_size={"h": 24, "input_size": 96, "batch": 4},
)

dropout = fails_upstream(
    "NBEATS",
    reason="Dropout is not implemented. The port applies it as NHITS does.",
    configs=configs(**SMALL, dropout_prob_theta=[0.3]),
    error=NotImplementedError,
    match="dropout",
)
