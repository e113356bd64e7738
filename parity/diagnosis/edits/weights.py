"""Edits what a module's code gets when it uses a weight. Gradients pass back through the edit, as they do in a port."""

import functools
from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch import nn

from parity.core.trees import map_leaves
from parity.diagnosis.edits.calls import Call, Intercept
from parity.diagnosis.edits.edit import Edit, Flaw, Where

Swap = Callable[[torch.Tensor], torch.Tensor]


def weight_edits(path: str, key: str, weight: torch.Tensor) -> Iterator[Edit]:
    """The edits to the parameter `key`, which the module at `path` uses."""
    name, spatial = key.rpartition(".")[2], tuple(range(2, weight.ndim))

    def edit(flaw: Flaw, was: str, now: str, swap: Swap) -> Edit:
        return Edit(flaw, key, was, now, (path,), functools.partial(_substituting, path, key, swap))

    if weight.ndim > 1 and weight.shape[0] == weight.shape[1] > 1:
        yield edit(Flaw.KERNEL, "as stored", "transposed", lambda w: w.transpose(0, 1).contiguous())
    if weight.ndim > 1 and min(weight.shape[:2]) > 1:
        now = "reshaped where it needs a transpose"
        yield edit(Flaw.KERNEL, "as stored", now, lambda w: _reshaped_for_transpose(w).contiguous())
    if any(weight.shape[axis] > 1 for axis in spatial):
        yield edit(Flaw.KERNEL, "as stored", "flipped", lambda w: w.flip(spatial))
    if weight.ndim == 4 and weight.shape[2] == weight.shape[3] > 1:
        yield edit(Flaw.KERNEL, "as stored", "transposed in height and width", lambda w: w.mT.contiguous())
    if "bias" in name:
        yield edit(Flaw.DROPPED_WEIGHT, "added", "dropped", torch.zeros_like)
    elif name == "weight" and weight.ndim == 1:
        yield edit(Flaw.DROPPED_WEIGHT, "applied", "dropped", torch.ones_like)


def _reshaped_for_transpose(weight: torch.Tensor) -> torch.Tensor:
    return weight.reshape(weight.shape[::-1]).permute(*reversed(range(weight.ndim)))


def _substituting(path: str, key: str, swap: Swap, root: nn.Module, where: Where, now: Any) -> Intercept:
    weight = root.get_parameter(key)

    def answer(call: Call) -> Any:
        if where() != path or call.name in ("get", "set"):  # the access of an attribute
            return call()
        args, kwargs = map_leaves(lambda leaf: swap(leaf) if leaf is weight else leaf, (call.args, call.kwargs))
        return call.function(*args, **kwargs)

    return Intercept(answer)
