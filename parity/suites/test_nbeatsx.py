"""NBEATSx against neuralforecast."""

from typing import Any

from hypothesis import strategies as st

import parity
from parity.suites.forecasters import FEATURES, FULL_SIZE, Config, configs, forecaster
from parity.suites.patching import named


def reverse_backcasts(model: Any, c: Config) -> None:
    for basis in named(model, "ExogenousBasis"):
        basis.register_forward_hook(lambda basis, args, result: (result[0].flip(1), result[1]))


def has_curves(c: Config) -> bool:
    return "exogenous" not in c["stack_types"] or c["futr_exog_size"] + c["stat_exog_size"] > 0


REVERSED_BACKCAST = parity.Deviation(
    "reversed backcast",
    reason="neuralforecast's residual runs from the newest step to the oldest, but an exogenous stack's backcast runs "
    "the other way, so each step loses another step's share.",
    patch=reverse_backcasts,
    shows=lambda c: "exogenous" in c.get("stack_types", ()) and c["futr_exog_size"] > 0 and c["input_size"] > 1,
)

model = forecaster(
    "NBEATSx",
    configs=configs(
        "futr",
        "hist",
        "stat",
        h=range(2, 8),
        mlp_units=[[[5, 4]], [[4, 6], [6, 5]]],
        stack_types=[["identity", "trend", "seasonality"], ["exogenous", "identity"], ["trend", "exogenous"]],
        n_blocks=[[1, 1, 1], [2, 1, 1]],
        shared_weights=[False, True],
        n_harmonics=[1, 2, 3],
        n_polynomials=[0, 1, 3],
        dropout_prob_theta=[0.0, 0.3],
        activation=["ReLU", "Tanh", "PReLU"],  # NBEATS and NHITS check the others, in the same network
    ).filter(has_curves),
    deviations=[REVERSED_BACKCAST],
    full_size=FULL_SIZE | FEATURES,
)

TINY: dict[str, Any] = {"h": 2, "input_size": 4, "batch": 2, "mlp_units": [[4, 4]]}

neuralforecast_dialect = forecaster(
    "NBEATSx",
    dialect="neuralforecast",
    configs=st.just(TINY | FEATURES | {"stack_types": ["exogenous", "identity"]}),
    examples=[TINY | {"stack_types": ["trend", "exogenous"]}],  # with no features, the second is a trend too
)
