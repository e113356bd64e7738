"""What the suites of multivariate models share: the order of their output columns."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from hypothesis import strategies as st

import parity
from parity.suites.forecasters import FULL_SIZE, Config, forecaster, port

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


def per_series(
    name: str,
    *,
    configs: st.SearchStrategy[Config],
    small: Config,
    full_size: Config,
    examples: Sequence[Config] = (),
    deviations: Sequence["parity.Deviation"] = (),
    **fields: Any,
) -> tuple["parity.Port", "parity.Port"]:
    """The `Port`s of a `PerSeriesModel` in its default dialect and in neuralforecast's.

    `small` has options that make the model cheap, and `full_size` those that it takes on top of a realistic window.
    `examples` and `deviations` are added to the first `Port`, and `fields` to both.
    """
    default = forecaster(
        name,
        configs=configs,
        port=port_for_loss(name),
        examples=[{**DISTRIBUTION, **small}, *examples],
        deviations=[mixed_up_series(), *deviations],
        **fields,
    )
    upstream = forecaster(
        name,
        configs=st.just({**DISTRIBUTION, "loss": "quantile", **small}),
        port=port_for_loss(name, dialect="neuralforecast"),
        full_size={**FULL_SIZE, "n_series": 7, "outputs": 3, **full_size},
        **fields,
    )
    return default, upstream


def _order(c: Config) -> str:
    return "parameter" if c.get("loss") == "distribution" else "series"
