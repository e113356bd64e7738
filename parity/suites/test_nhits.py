"""NHITS against neuralforecast."""

from typing import Any

from parity.suites.forecasters import Config, configs, fails_upstream, forecaster

STACKS: dict[str, Any] = {
    "stack_types": [["identity", "identity"]],
    "n_blocks": [[1, 1], [2, 1]],
    "mlp_units": [[[5, 4]], [[4, 6], [6, 5]]],
    "n_pool_kernel_size": [[2, 1], [3, 2], [4, 3]],
    "n_freq_downsample": [[2, 1], [3, 2], [12, 3]],
}


def runs_upstream(c: Config) -> bool:
    return c["interpolation_mode"] != "cubic" or c["outputs"] == 1


model = forecaster(
    "NHITS",
    configs=configs(
        "futr",
        "hist",
        "stat",
        **STACKS,
        h=range(1, 10),
        pooling_mode=["MaxPool1d", "AvgPool1d"],
        interpolation_mode=["linear", "nearest", "cubic"],
        dropout_prob_theta=[0.0, 0.3],
        activation=["ReLU", "Softplus", "Tanh", "SELU", "LeakyReLU", "PReLU", "Sigmoid"],
        dialect=["default", "neuralforecast"],  # they differ only in float32, and at h of 74 or more
    ).filter(runs_upstream),
    full_size={"h": 24, "input_size": 96, "batch": 4, "futr_exog_size": 2, "hist_exog_size": 1, "stat_exog_size": 1},
)

cubic_with_several_outputs = fails_upstream(
    "NHITS",
    reason="Cubic interpolation is written for one output. The port takes any number.",
    configs=configs(**STACKS, interpolation_mode=["cubic"], loss=["quantile", "distribution"]),
    error=Exception,
    match="not available with multiple outputs",
)
