"""KAN against neuralforecast."""

from typing import Any

from hypothesis import strategies as st

import parity
from parity.suites.forecasters import FULL_SIZE, Config, configs, forecaster


def pass_the_option_on(model: Any, c: Config) -> None:
    if not model.enable_standalone_scale_spline:
        for layer in model.layers:
            layer.enable_standalone_scale_spline, layer.spline_scaler = False, None
            layer.reset_parameters()


ALWAYS_SCALES = parity.Deviation(
    "spline scales cannot be turned off",
    reason="neuralforecast gives each spline a scale of its own, whatever enable_standalone_scale_spline says.",
    patch=pass_the_option_on,
    shows=lambda c: not c.get("enable_standalone_scale_spline", True),
)

TINY: dict[str, Any] = {"h": 2, "input_size": 3, "batch": 2}

model = forecaster(
    "KAN",
    configs=configs(
        "futr",
        "hist",
        "stat",
        grid_size=[2, 5],
        spline_order=[1, 2, 3],
        scale_noise=[0.1, 2.0],
        scale_base=[1.0, 0.3],
        scale_spline=[1.0, 0.4],
        enable_standalone_scale_spline=[True, False],
        grid_range=[[-1, 1], [-0.7, 2.0]],
        n_hidden_layers=[0, 1, 2],
        hidden_size=[3, 4],
    ),
    examples=[TINY | {"n_hidden_layers": 2, "hidden_size": [4, 3]}],
    deviations=[ALWAYS_SCALES],
    full_size=FULL_SIZE | {"futr_exog_size": 1},
)

neuralforecast_dialect = forecaster(
    "KAN",
    dialect="neuralforecast",
    configs=st.just(TINY | {"n_hidden_layers": 0, "enable_standalone_scale_spline": False}),
)
