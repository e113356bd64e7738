"""What the suites of multivariate models share: the order of their output columns."""

from collections.abc import Callable
from typing import Any

import torch

import parity
from parity.suites.forecasters import Config, port

SERIES: dict[str, Any] = {"n_series": [1, 2, 3]}
# The order that a distribution reads shows only with several series and several outputs.
DISTRIBUTION = {"h": 3, "input_size": 5, "batch": 2, "n_series": 3, "loss": "distribution", "outputs": 2}


def port_for_loss(name: str, **fixed: Any) -> Callable[[Config, Any], Any]:
    """config, rngs -> chronax's model `name`, told in which order the config's loss reads its columns."""
    return lambda c, rngs: port(name, output_order=_order(c), **fixed)(c, rngs)


def mixed_up_series(applies: Callable[[Config], bool] = lambda c: True) -> "parity.Deviation":
    """The deviation of a model that ties each column to a series, for the configs to which that `applies`."""

    def reordered(c: Config) -> bool:
        return applies(c) and _order(c) == "series"

    def by_series(module: Any, args: Any, forecast: torch.Tensor) -> torch.Tensor:
        return forecast.unflatten(-1, (-1, module.n_series)).mT.flatten(-2)

    return parity.Deviation(
        "another series' scale",
        reason="neuralforecast scales its columns parameter by parameter, but a quantile or mixture loss reads them "
        "series by series, so a quantile gets another series' level and spread.",
        patch=lambda module, c: module.register_forward_hook(by_series) if reordered(c) else None,
        shows=lambda c: reordered(c) and c["n_series"] > 1 and c["outputs"] > 1,
    )


def _order(c: Config) -> str:
    return "parameter" if c.get("loss") == "distribution" else "series"
