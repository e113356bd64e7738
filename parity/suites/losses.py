"""What the suites of the losses share. A config holds the sizes of a batch and the arguments of a loss."""

from typing import Any

import jax
import numpy as np

import parity
from chronax.forecasting import losses
from parity.suites.forecasters import ORACLE, Config

SIZES: dict[str, Any] = {"batch": range(1, 4), "h": range(1, 4), "series": [1, 2]}
STEPS: dict[str, Any] = SIZES | {"horizon_weight": [False, True]}
LEVELS = [[0.5], [0.5, 0.0625, 0.875]]  # float32 holds these exactly


def arguments(c: Config) -> dict[str, Any]:
    options = {key: value for key, value in c.items() if key not in STEPS}
    return options | ({"horizon_weight": np.array([0.5, 0, 2])[: c["h"]]} if c.get("horizon_weight") else {})


def upstream(name: str) -> Any:
    from neuralforecast.losses import pytorch

    return getattr(pytorch, name)


def inputs(c: Config, outputs: int = 1) -> list[Any]:
    """The target, the model's output, the mask, and each window's `sample_weight`."""
    batch, h, series = (c[key] for key in SIZES)
    shaped = [parity.floats(batch, h, series), parity.floats(batch, h, series * outputs), parity.mask(batch, h, series)]
    return [*shaped, parity.positive(batch, 1, series)]


def in_torch(loss: Any, y: Any, output: Any, mask: Any, weight: Any, history: Any = None) -> Any:
    return loss(y=y, y_hat=loss.domain_map(output), mask=mask * weight.detach(), y_insample=history)


def in_jax(loss: Any, y: Any, output: Any, mask: Any, weight: Any, history: Any = None) -> Any:
    return loss(y, loss.read(output), mask * jax.lax.stop_gradient(weight), history)


def declare(name: str, options: dict[str, Any], **fields: Any) -> parity.Port:
    """The `Port` of the loss `name`."""
    kind = getattr(losses, name)
    learns = issubclass(kind, losses.IQLoss)
    shared: dict[str, Any] = {
        "configs": parity.options(**options),
        "reference": lambda c: upstream(name)(**arguments(c)),
        "port": lambda c, rngs: kind(**arguments(c), **{"rngs": rngs} if learns else {}),
        "inputs": lambda c: inputs(c, len(c.get("quantiles", [0.5]))),
        "call_reference": in_torch,
        "call_port": in_jax,
    }
    return parity.Port(**ORACLE | shared | fields)
