"""The losses, each with its reading of a model's output, against neuralforecast's."""

from typing import Any

import numpy as np

import parity
from chronax.forecasting import losses
from chronax.forecasting.scalers import Scaling
from parity.suites.forecasters import ORACLE, Config

SIZES: dict[str, Any] = {"batch": range(1, 4), "h": range(1, 4), "series": [1, 2], "weighted": [False, True]}
LEVELS = [[0.5], [0.5, 0.0625, 0.875]]  # float32 holds these exactly


def arguments(c: Config) -> dict[str, Any]:
    weights = {"horizon_weight": np.array([0.5, 0, 2])[: c["h"]] if c["weighted"] else None}
    return weights | {key: c[key] for key in ("quantiles",) if key in c}


def reference(c: Config) -> Any:
    from neuralforecast.losses import pytorch

    if c["loss"] in ("Normal", "StudentT"):
        return pytorch.DistributionLoss(c["loss"], **arguments(c))
    return getattr(pytorch, c["loss"])(**arguments(c))


def port(c: Config, rngs: Any = None) -> losses.Loss:
    return getattr(losses, c["loss"])(**arguments(c))


def inputs(c: Config) -> list[Any]:
    """The target, the model's output and the mask."""
    shape = c["batch"], c["h"], c["series"]
    return [parity.floats(*shape), parity.floats(*shape[:2], c["series"] * port(c).outputs), parity.mask(*shape)]


def likelihood_in_torch(loss: Any, y: Any, output: Any, mask: Any, shift: Any, scale: Any) -> Any:
    parameters = loss.scale_decouple(loss.domain_map(output), loc=shift, scale=scale)
    return loss(y, parameters, mask), *parameters


def likelihood(loss: losses.Distribution, y: Any, output: Any, mask: Any, shift: Any, scale: Any) -> Any:
    parameters = loss.parameters(loss.read(output), Scaling(shift, scale))
    return loss(y, parameters, mask), *parameters.transpose(3, 0, 1, 2)


SHARED: dict[str, Any] = ORACLE | {"reference": reference, "port": port}
ERRORS: dict[str, Any] = SHARED | {
    "inputs": inputs,
    "call_reference": lambda loss, y, output, mask: loss(y=y, y_hat=loss.domain_map(output), mask=mask),
    "call_port": lambda loss, y, output, mask: loss(y, loss.read(output), mask),
}

point = parity.Port(configs=parity.options(loss=["MAE", "MSE"], **SIZES), **ERRORS)

quantile = parity.Port(
    configs=parity.options(loss=["MQLoss"], quantiles=LEVELS, **SIZES), ignore=["quantiles"], **ERRORS
)

distribution = parity.Port(
    configs=parity.options(loss=["Normal", "StudentT"], **SIZES),
    inputs=lambda c: [*inputs(c), *(kind(c["batch"], 1, c["series"]) for kind in (parity.floats, parity.positive))],
    call_reference=likelihood_in_torch,
    call_port=likelihood,
    ignore=["quantiles"],
    **SHARED,
)
