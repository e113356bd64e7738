"""Edits that reach beyond one module, and serve only as causes: RoPE's base and pairing, and an ignored mask."""

import contextlib
import dataclasses
import functools
from collections.abc import Callable, Collection, Iterator
from typing import Any

import numpy as np
import torch
from torch import nn

from parity.backends.torch.runner import TorchRunner
from parity.cases.domains import short_name
from parity.core.case import Case
from parity.core.numerics import Precision
from parity.core.runs import Script
from parity.core.trees import map_leaves
from parity.diagnosis.edits.calls import Call, Intercept
from parity.diagnosis.edits.edit import Edit, Flaw, Where

ROPE_BASE = "RoPE's base"
_USUAL_BASES = (1e3, 1e4, 5e4, 1e5, 5e5, 1e6)
_HALVES = "element i with i + d/2"
_NEIGHBOURS = "element 2i with 2i + 1"
_PAIRING = "RoPE's pairing (set by the code, and by the order in which the converter puts the columns of q and k)"


def attention_edits(runner: TorchRunner, case: Case, path: str, numbers: Collection[float]) -> Iterator[Edit]:
    """For a fault in the module at `path`. `numbers` are the floats in the port's code."""
    for name, mask in case.arrays().items():
        if name in case.discrete and mask.ndim and len(levels := np.unique(mask)) <= 2:
            for level in (
                level for level in dict.fromkeys([*levels[::-1], 1, 0]) if level in (0, 1) and (mask != level).any()
            ):
                make = functools.partial(_filling, runner, name, level)
                yield Edit(Flaw.MASK, f"the mask {short_name(name)}", "applied", "ignored", (path,), make)
    forward = dataclasses.replace(case, gradients=False)
    flow = runner.run(forward, Precision.FLOAT64, Script(flow="constants")).flow
    powers = {(value.size, base) for value in flow.constants() if (base := _base_of(value.elements))}
    for size, base in (
        sorted(powers) if any(operation.name in ("cos", "polar") for operation in flow.operations) else ()
    ):
        for other in dict.fromkeys(x for x in (*sorted(numbers), *_USUAL_BASES) if 2 <= x < 1e9 and x != base):
            make = functools.partial(_rebasing, size, base, other)
            yield Edit(Flaw.ROPE, ROPE_BASE, f"{base:g}", f"{other:g}", (path,), make)
        order = torch.arange(2 * size).reshape(size, 2).T.flatten()
        for was, now, taken in ((_HALVES, _NEIGHBOURS, order), (_NEIGHBOURS, _HALVES, order.argsort())):
            yield Edit(Flaw.ROPE, _PAIRING, was, now, (path,), functools.partial(_reordering, taken))


def _base_of(array: np.ndarray) -> float | None:
    """b, if the n elements of `array` are b to the power of -i / n."""
    flat = array.ravel()
    if not 1 < flat.size == max(array.shape, default=0) or flat[0] != 1 or not 0 < flat[-1] < 1:
        return None
    base = float(f"{flat[-1] ** (-flat.size / (flat.size - 1)):.5g}")
    return base if np.allclose(flat, _powers(flat.size, base), rtol=1e-4, atol=0) else None


def _powers(size: int, base: float) -> np.ndarray:
    return base ** (-np.arange(size) / size)


def _replacing(change: Callable[[torch.Tensor], torch.Tensor]) -> Intercept:
    """Every torch function gets `change(x)` for each of its tensors."""

    def answer(call: Call) -> Any:
        if call.name in ("get", "set"):  # the access of an attribute
            return call()
        args, kwargs = map_leaves(lambda x: change(x) if isinstance(x, torch.Tensor) else x, (call.args, call.kwargs))
        return call.function(*args, **kwargs)

    return Intercept(answer)


def _filling(runner: TorchRunner, name: str, level: int, root: nn.Module, where: Where, now: Any) -> Any:
    mask = runner.arguments.get(name)
    return (
        contextlib.nullcontext()
        if mask is None
        else _replacing(lambda x: torch.full_like(x, level) if x is mask else x)
    )


def _rebasing(size: int, base: float, other: float, root: nn.Module, where: Where, now: Any) -> Intercept:
    def change(x: torch.Tensor) -> torch.Tensor:
        is_it = x.numel() == size and x.is_floating_point() and not x.requires_grad and _base_of(x.numpy()) == base
        return torch.tensor(_powers(size, other), dtype=x.dtype).reshape(x.shape) if is_it else x

    return _replacing(change)


def _reordering(order: torch.Tensor, root: nn.Module, where: Where, now: Any) -> Intercept:
    """Scores do not depend on the order within a head. So another order of the rows of q and k is another pairing."""
    names = {id(weight): key.split(".")[-2:][0] for key, weight in root.named_parameters()}
    wanted = {key for key, name in names.items() if name.removeprefix("w").lstrip("_")[:1] in ("q", "k")}

    def change(x: torch.Tensor) -> torch.Tensor:
        fits = id(x) in wanted and not len(x) % len(order)
        return x.unflatten(0, (-1, len(order)))[:, order].flatten(0, 1) if fits else x

    return _replacing(change)
