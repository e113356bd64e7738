"""The arguments of a torch layer that carry no gradient: integers, masks and plain numbers."""

import inspect
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch

from parity.core.arrays import snapshot
from parity.core.trees import map_leaves, named_arguments, named_leaves

# How an argument of the port's may be written in the reference. Libraries disagree on what a mask marks.
FORMS: dict[str, Callable[[np.ndarray], np.ndarray]] = {
    "as it is": lambda x: x,
    "negated": np.logical_not,
    "added where it is false": lambda x: np.where(x, 0, -np.inf),
    "added where it is true": lambda x: np.where(x, -np.inf, 0),
}


class Swap(NamedTuple):
    """The layer at `path` gets the port's argument `source` for its own `name`; or its default, if that is `None`."""

    path: str
    name: str
    source: int | str | None
    form: str = "as it is"


def plain_arguments(module: torch.nn.Module, args: Any, kwargs: Any, forced: Sequence[Any]) -> dict[str, np.ndarray]:
    """The tensors and numbers in a call, apart from those that were `forced`."""
    return {
        name: np.asarray(snapshot(leaf))
        for name, leaf in _leaves(module, args, kwargs).items()
        if isinstance(leaf, torch.Tensor | int | float) and not any(leaf is tensor for tensor in forced)
    }


def swapped(
    module: torch.nn.Module, args: Any, kwargs: Any, swap: Swap, ours: Mapping[int | str, np.ndarray]
) -> tuple[Any, Any]:
    """The call's arguments after `swap`. `ours` holds the port's."""
    named, parameters = named_arguments(module.forward, args, kwargs), inspect.signature(module.forward).parameters
    old = _leaves(module, args, kwargs).get(swap.name)
    if swap.source is None:
        has_default = swap.name in parameters and parameters[swap.name].default is not inspect.Parameter.empty
        new = parameters[swap.name].default if has_default else None
    elif swap.source in ours:
        new = _like(old, FORMS[swap.form](ours[swap.source]))
    else:
        return args, kwargs
    if swap.name in list(named)[: len(args)]:
        return tuple(new if name == swap.name else value for name, value in zip(named, args, strict=False)), kwargs
    if swap.name in named or swap.name in parameters:
        return args, kwargs | {swap.name: new}
    return map_leaves(lambda leaf: new if leaf is old and old is not None else leaf, (args, kwargs))


def _leaves(module: torch.nn.Module, args: Any, kwargs: Any) -> dict[str, Any]:
    named = named_arguments(module.forward, args, kwargs)
    return {name + place: leaf for name, argument in named.items() for place, leaf in named_leaves(argument)}


def _like(old: Any, value: np.ndarray) -> Any:
    """`value` in the type, and if possible the shape, of the reference's own argument."""
    if not isinstance(old, torch.Tensor):
        return value.item() if value.ndim == 0 else torch.tensor(value)
    return torch.tensor(value.reshape(old.shape) if value.size == old.numel() else value).to(old.dtype)
