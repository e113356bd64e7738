"""What the suites of neuralforecast's models share.

A config holds the model's constructor options, and also `batch` (the number of windows), `loss` (the kind of loss
that the reference is built with) and, for a recurrent model, `steps` (the length of the input).
"""

from collections.abc import Callable, Mapping
from typing import Any

from hypothesis import strategies as st

import parity
from chronax import models
from chronax_reference.neuralforecast import build

Config = Mapping[str, Any]

ORACLE: dict[str, Any] = {"oracle": "neuralforecast", "requires": "neuralforecast"}
WIDTHS = {"point": 1, "distribution": 2, "quantile": 3}
FULL_SIZE: dict[str, Any] = {"h": 24, "input_size": 96, "batch": 4}
FEATURES: dict[str, Any] = {"futr_exog_size": 2, "hist_exog_size": 3, "stat_exog_size": 2}


def configs(*exogenous: str, **options: Any) -> st.SearchStrategy[dict[str, Any]]:
    """`parity.options`, on top of small windows, each kind of loss, and each of `exogenous` absent and present.

    `exogenous` names kinds: "futr", "hist", "stat". Unless `outputs` is an option, it follows from the kind of loss.
    """
    shared = {"h": range(1, 5), "input_size": range(1, 9), "batch": range(1, 4), "loss": list(WIDTHS)}
    sizes = {f"{kind}_exog_size": [0, 1, 2] for kind in exogenous}
    return parity.options(**shared | sizes | options).map(lambda c: {"outputs": WIDTHS.get(c["loss"]), **c})


def windows(c: Config) -> list[dict[str, Any]]:
    """The argument of `forward`: multivariate if the config has `n_series`, recurrent if it has `steps`."""
    batch, past = c["batch"], c.get("steps", c["input_size"])
    lengths = {"futr_exog": c.get("steps", past + c["h"]), "hist_exog": past}
    series = c.get("n_series", 1)

    def exogenous(kind: str) -> Any:
        if not (size := c.get(f"{kind}_size", 0)):
            return None
        if "n_series" not in c:
            return parity.floats(batch, lengths[kind], size) if kind in lengths else parity.floats(batch, size)
        return parity.floats(batch, size, lengths[kind], series) if kind in lengths else parity.floats(series, size)

    target = {"insample_y": parity.floats(batch, past, series), "insample_mask": parity.mask(batch, past, series)}
    return [target | {kind: exogenous(kind) for kind in ("futr_exog", "hist_exog", "stat_exog")}]


def reference(name: str) -> Callable[[Config], Any]:
    """config -> neuralforecast's model `name`."""
    return lambda c: build(name, **_without(c, "batch", "steps", "dialect"))


def port(name: str | type, **fixed: Any) -> Callable[[Config, Any], Any]:
    """config, rngs -> chronax's model `name`, or a class like it, with the options `fixed` as well."""

    def construct(c: Config, rngs: Any) -> Any:
        model = getattr(models, name) if isinstance(name, str) else name
        return model(**_without(c, "batch", "steps", "loss") | fixed, rngs=rngs)

    return construct


def forecaster(name: str, *, dialect: str | None = None, **declaration: Any) -> "parity.Port":
    """The `Port` of the whole model `name`. `declaration` holds `configs`, and adds or replaces any other field."""
    fields: dict[str, Any] = {
        "reference": reference(name),
        "port": port(name, dialect=dialect) if dialect else port(name),
        "inputs": windows,
        "vary_shapes": [0],  # a model is built for one length and one number of series, and refuses others
        "must_reach": ["*/chronax/models/*"],
        "ignore": ["*loss.quantiles", *declaration.pop("ignore", ())],
    }
    return parity.Port(**ORACLE | fields | declaration)


def fails_upstream(name: str, **declaration: Any) -> "parity.Raises":
    """The claim that the model `name` always raises. `declaration` holds `reason`, `configs`, `error` and `match`."""
    fields: dict[str, Any] = {"reference": reference(name), "inputs": windows}
    return parity.Raises(**ORACLE | fields | declaration)


def _without(c: Config, *keys: str) -> dict[str, Any]:
    return {key: value for key, value in c.items() if key not in keys}
