"""Inspects a neuralforecast model, and gives the two files that start its port."""

import inspect
from typing import Any

from chronax_reference.neuralforecast import build, model_class
from parity.core.errors import summarize
from parity.core.isolation import isolated
from parity.porting.calls import first_calls
from parity.porting.formulas import Formulas, Options
from parity.porting.initial_values import watching_initial_values
from parity.porting.skeleton import Skeleton
from parity.porting.suite import suite
from parity.suites.forecasters import windows

_SIZES = {"h": 6, "input_size": 32, "n_series": 3}
_BATCH = 2
_PLAIN = int | float | str | list | tuple | None
_OUTSIDE_THE_NETWORK = ("loss", "valid_loss", "scaler")


def sources(name: str, module: str, given: Options) -> tuple[str, str]:
    """The skeleton, which is to be imported as `module`, and its suite. `given` replaces the default options."""
    defaults, required = _architecture(model_class(name))
    options = {**defaults, **given}
    try:
        with isolated():
            model, restarted = watching_initial_values(lambda: build(name, **options))
            shape = {"batch": _BATCH} | ({"steps": options["input_size"]} if model.RECURRENT else {})
            calls = first_calls(model, windows(options | shape))
            formulas = Formulas(model, lambda changed: build(name, **{"random_seed": 1, **changed}), options)
    except Exception as error:
        raise ValueError(f"neuralforecast cannot build and run {name}: {summarize(error)}") from error
    children = [
        path
        for path, child in model.named_children()
        if path not in _OUTSIDE_THE_NETWORK
        and (child.state_dict() or any(f"{called}.".startswith(f"{path}.") for called in calls))
    ]
    skeleton = Skeleton(model, formulas, required, given, [*options, *children], restarted)
    tables = any(key.endswith(".pe") for key in model.state_dict())
    return skeleton.source, suite(module, skeleton.blocks, calls, skeleton.options, shape, tables=tables)


def _architecture(model: type) -> tuple[dict[str, Any], list[str]]:
    """The options that shape the network, and the names of those with no default. The base class's are for training."""
    own, *bases = (inspect.signature(kind.__init__).parameters for kind in model.__mro__)  # type: ignore[misc]
    sizes = {name: size for name, size in _SIZES.items() if name in own}
    defaults = {
        name: parameter.default
        for name, parameter in own.items()
        if not any(name in base for base in bases) and isinstance(parameter.default, _PLAIN)
    }
    return sizes | {"outputs": 1} | defaults, list(sizes)
