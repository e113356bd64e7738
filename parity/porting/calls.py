"""Watches one call of a torch model, and writes the arguments of each submodule as a suite declares them."""

import contextlib
import functools
import inspect
from typing import Any

import torch
from torch import nn

from parity.cases.probes import draw_inputs, looks_discrete
from parity.core.case import Inputs
from parity.porting.code import enclosed, literal


def first_calls(model: nn.Module, spec: list[Any]) -> dict[str, list[str] | None]:
    """For each submodule that is called, the source of its arguments, or `None` if they cannot be declared."""
    calls: dict[str, list[str] | None] = {}

    def watch(path: str, module: nn.Module, args: Any, kwargs: Any) -> None:
        if path not in calls:
            calls[path] = _arguments(module, args, kwargs)

    inputs = draw_inputs(Inputs(tuple(spec), {}), "normal", 0)[0].map_arrays(lambda _, x: torch.tensor(x))
    with contextlib.ExitStack() as stack, torch.no_grad():
        for path, module in model.named_modules():
            stack.enter_context(module.register_forward_pre_hook(functools.partial(watch, path), with_kwargs=True))
        model.eval()(*inputs.args)
    return calls


def _arguments(module: nn.Module, args: Any, kwargs: Any) -> list[str] | None:
    """A suite passes arguments by position, so defaults fill the gaps between those that were given."""
    bound = inspect.signature(module.forward).bind(*args, **kwargs)
    last = list(bound.arguments)[-1:]
    bound.apply_defaults()
    given = bound.args[: max([len(args), *(list(bound.arguments).index(name) + 1 for name in last)])]
    with contextlib.suppress(TypeError):
        return [_source(value) for value in given]
    return None


def _source(value: Any) -> str:
    if isinstance(value, torch.Tensor) and not value.is_complex():
        shape, array = list(map(str, value.shape)), value.numpy(force=True)
        if looks_discrete(array) and set(array.ravel().tolist()) == {0, 1} and value.is_floating_point():
            return enclosed("parity.mask(", shape)
        if value.dtype is torch.bool:
            return enclosed("parity.mask(", [*shape, "dtype=bool"])
        if value.is_floating_point():
            return enclosed("parity.floats(", shape)
        return enclosed("parity.integers(", [*shape, f"high={array.max(initial=0) + 1}"])
    if isinstance(value, list | tuple):
        return enclosed("[", map(_source, value), "]")
    if isinstance(value, dict):
        return enclosed("{", (f"{literal(key)}: {_source(inner)}" for key, inner in value.items()), "}")
    if value is None or isinstance(value, int | float | str):
        return literal(value)
    raise TypeError(type(value).__name__)
