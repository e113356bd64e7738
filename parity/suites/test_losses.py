"""The losses of single values and of quantiles, each with its reading of a model's output, against neuralforecast's."""

from collections.abc import Callable
from typing import Any

import jax
import torch

import parity
from parity.suites.forecasters import Config
from parity.suites.losses import LEVELS, SIZES, STEPS, declare, in_jax, in_torch, inputs, upstream


def called_as(call: Callable[..., Any]) -> Callable[[Any, Config], None]:
    """A patch that gives one loss another `__call__`, which Python looks up on the class."""
    return lambda loss, c: setattr(loss, "__class__", type(type(loss).__name__, (type(loss),), {"__call__": call}))


def one_window_at_a_time(loss: Any, y: Any, y_hat: Any, y_insample: Any, mask: Any) -> Any:
    weights = loss._compute_weights(y, mask).sum((1, 2))
    windows = zip(*(x.split(1) for x in (y, y_hat, y_insample, mask)), strict=True)
    alone = [upstream("MASE").__call__(loss, *window) for window in windows]
    return (torch.stack(alone) * weights).sum() / torch.where(weights.sum() == 0, 1, weights.sum())


def biweight(loss: Any, y: Any, y_hat: Any, y_insample: Any, mask: Any) -> Any:
    known, seen = y.detach(), (mask > 0).to(y.dtype)
    variance = loss.masked_mean((known - loss.masked_mean(known, seen, 1)) ** 2, seen, 1)
    share = ((y - y_hat) / (variance.sqrt() + 0.01 if loss.normalize else 1) / loss.c).square().clamp(max=1)
    # 1 - (1 - share)³, multiplied out so that a small share does not cancel.
    each = loss.c**2 / 6 * (3 * share - 3 * share**2 + share**3)
    return (each * mask).sum() / torch.where(mask.sum() == 0, 1, mask.sum())


def at_levels_in_torch(loss: Any, y: Any, output: Any, mask: Any, weight: Any, odds: Any) -> Any:
    """The harness cannot replay a draw from a beta distribution, so both sides are given the levels."""
    levels = (odds / (1 + odds)).detach()
    loss.has_sampled, loss.sampling_distr = True, type("Given", (), {"sample": lambda self, size: levels})()
    return in_torch(loss, y, output, mask, weight)


def at_levels(loss: Any, y: Any, output: Any, mask: Any, weight: Any, odds: Any) -> Any:
    loss.draw_levels = lambda like: jax.lax.stop_gradient(odds / (1 + odds))
    return in_jax(loss, y, output, mask, weight)


mae, mse, rmse, mape, smape = (declare(name, STEPS) for name in ("MAE", "MSE", "RMSE", "MAPE", "SMAPE"))
fredf = declare("FreDF", STEPS | {"alpha": [0.5, 0.125, 1.0]})
huber = declare("HuberLoss", STEPS | {"delta": [1.0, 0.25]})
quantile = declare("QuantileLoss", STEPS | {"q": [0.5, 0.1]})
huber_quantile = declare("HuberQLoss", STEPS | {"q": [0.5, 0.1], "delta": [1.0, 0.25]})
quantiles = declare("MQLoss", STEPS | {"quantiles": LEVELS}, ignore=["quantiles"])
huber_quantiles = declare("HuberMQLoss", STEPS | {"quantiles": LEVELS, "delta": [1.0, 0.25]}, ignore=["quantiles"])

mase = declare(
    "MASE",
    STEPS | {"seasonality": [1, 3]},
    inputs=lambda c: [*inputs(c), parity.floats(c["batch"], 5, c["series"])],
    deviations=[
        parity.Deviation(
            "a window has its own scale",
            reason="neuralforecast divides each window's error by the scale of every window, and adds the results up.",
            patch=called_as(one_window_at_a_time),
            shows=lambda c: c["batch"] > 1,
        )
    ],
)

tukey = declare(
    "TukeyLoss",
    SIZES | {"c": [4.685, 0.5], "normalize": [False, True]},
    deviations=[
        parity.Deviation(
            "the biweight",
            reason="neuralforecast's loss is largest for a perfect forecast, and is normalised across series.",
            patch=called_as(biweight),
        )
    ],
)

IMPLICIT: dict[str, Any] = {
    "inputs": lambda c: [*inputs(c), parity.positive(*(c[key] for key in SIZES), 1)],
    "call_reference": at_levels_in_torch,
    "call_port": at_levels,
    "ignore": ["quantile_layer.integers"],
}
implicit = declare("IQLoss", STEPS | {"cos_embedding_dim": [1, 5]}, **IMPLICIT)
huber_implicit = declare("HuberIQLoss", STEPS | {"cos_embedding_dim": [1, 5], "delta": [1.0, 0.25]}, **IMPLICIT)
