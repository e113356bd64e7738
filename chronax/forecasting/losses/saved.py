"""A loss from neuralforecast's record of it: its class, its arguments, and the quantiles that it last had."""

import inspect
from collections.abc import Mapping
from typing import Any

import numpy as np
from flax import nnx

from chronax.forecasting import losses
from chronax.layers.options import choose
from chronax.models.base import Change

_FAMILIES = ("Bernoulli", "ISQF", "NegativeBinomial", "Normal", "Poisson", "StudentT", "Tweedie")
_OTHERS = """
    MAE MSE RMSE MAPE SMAPE MASE FreDF HuberLoss TukeyLoss QuantileLoss HuberQLoss MQLoss HuberMQLoss IQLoss HuberIQLoss
    GMM PMM NBMM
"""
# These choose a forecast's columns, or matter to some losses only.
_ELSEWHERE = {"level", "quantiles", "num_samples", "return_params", "validate_args", "num_pieces", "distribution"}

# What older releases computed, with the arguments that compute it again. The oldest comes last.
CHANGES = {
    "NegativeBinomial": [Change("3.0.1", "its mean was a multiple of the window's shift", {"by_shift": True})],
    "ISQF": [
        Change("3.1.0", "its first knot was positive", {"form": "positive"}),
        Change("3.0.0", "its knots and tails came from absolute values", {"form": "absolute"}),
    ],
}


def loss_name(saved: Mapping[str, Any]) -> str:
    """The name of chronax's class."""
    if saved["cls"] == "DistributionLoss":
        name = saved["args"]["distribution"]
        choose("the distribution of its DistributionLoss", name, dict.fromkeys(_FAMILIES))
        return name
    if saved["cls"] not in _OTHERS.split():
        raise ValueError(
            f"chronax cannot honour its loss, {saved['cls']}. It has those that neuralforecast trains with."
        )
    return saved["cls"]


def read_loss(saved: Mapping[str, Any], rngs: nnx.Rngs, **older: Any) -> losses.Loss:
    """`older` has the arguments of the `CHANGES` that apply."""
    name, given = loss_name(saved), dict(saved["args"])
    build = getattr(losses, name)
    named = {key for kind in build.__mro__ if issubclass(kind, losses.Loss) for key in _arguments(kind)}
    if extra := set(given) - named - _ELSEWHERE:
        raise ValueError(f"chronax cannot honour {sorted(extra)} in its {saved['cls']}.")
    if given.get("horizon_weight") is not None:
        given["horizon_weight"] = np.ravel(given["horizon_weight"])
    if "levels" in named:
        given["levels"] = _first_quantiles(given)
    given |= {"quantiles": saved["state"].get("quantiles"), "rngs": rngs}
    return build(**{key: value for key, value in given.items() if key in named} | older)


def _arguments(kind: type) -> list[str]:
    return list(inspect.signature(kind.__init__).parameters)  # type: ignore[misc]


def _first_quantiles(given: Mapping[str, Any]) -> np.ndarray:
    """Those that the loss was built with, in float32. A `predict` may have changed the ones in its state since."""
    if given["quantiles"] is not None:
        return np.unique(np.float32(given["quantiles"]))
    ends = [50 + sign * width / 2 for width in set(given["level"]) for sign in (-1, 1)]
    return np.array([50, *ends], np.float32) / np.float32(100)
