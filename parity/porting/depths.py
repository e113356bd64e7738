"""Finds the options that only say how often a layer is repeated."""

from collections.abc import Callable
from typing import Any, NamedTuple

from torch import nn

Outline = Callable[[nn.Module], Any]  # equal for two modules that are built alike


class Run(NamedTuple):
    """The equal layers `start` to `stop` of a list, of which there are `length`, an expression in an option."""

    start: int
    stop: int
    length: str


def remove_repeats(model: nn.Module, deeper: nn.Module, name: str, value: int, outline: Outline) -> dict[str, Run]:
    """`deeper` was built with the option `name` at `value` + 2. Takes the two added layers out of each of its lists.

    Returns the run of equal layers that they lengthened, by the list's path. A list that grew otherwise is left alone.
    """
    runs, lists = {}, dict(deeper.named_modules())
    for path, layers in model.named_modules():
        longer: Any = lists.get(path)
        if type(layers) not in (nn.Sequential, nn.ModuleList) or longer is None or _shares_weights(longer):
            continue
        before, after = ([outline(layer) for layer in each] for each in (layers, longer))
        start = next((n for n, layer in enumerate(before) if after == [*before[:n], layer, layer, *before[n:]]), None)
        if start is None:
            continue
        stop = next((n for n in range(start, len(before)) if before[n] != before[start]), len(before))
        if count := {0: name, 1: f"{name} - 1"}.get(value - (stop - start)):
            del longer[start : start + 2]
            runs[path] = Run(start, stop, count)
    return runs


def _shares_weights(module: nn.Module) -> bool:
    return len(list(module.parameters())) < len(list(module.named_parameters(remove_duplicate=False)))
