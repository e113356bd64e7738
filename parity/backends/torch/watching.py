"""Watches torch's operators for what a run exercises: its branches, its size, and its wholly masked softmax rows."""

import functools
import inspect
import math
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch

from parity.backends.torch.dispatch import described
from parity.core.branches import COMPARISON, LOWER, SELECT, UPPER, Branch, Site, Ways, add_ways, site_at
from parity.core.errors import in_harness, is_users_file

_COMPARING = frozenset({"lt", "le", "gt", "ge", "eq", "ne"})
# For each operator, the positions of its lower and of its upper bound.
_BOUNDS = {"clamp": (1, 2), "hardtanh": (1, 2), "clamp_min": (1, None), "maximum": (1, None), "threshold": (1, None)}
_BOUNDS |= {"clamp_max": (None, 1), "minimum": (None, 1)}  # type: ignore[dict-item]
_CONDITIONS = {"where": 0, "masked_fill": 1}
_LOSSES = {"nll_loss_forward": 4, "nll_loss2d_forward": 4}  # where the label that they ignore is
_BRANCHING = {*_COMPARING, *_BOUNDS, *_CONDITIONS, *_LOSSES, "isnan", "nan_to_num", "tril", "triu"}
_SOFTMAXES = frozenset({"_softmax", "_safe_softmax", "_log_softmax"})
_TORCH = Path(torch.__file__).parent
# Code that masks by a number uses one that is at most this.
MASKING = -1e4


class Watch:
    """Is shown each operator of a run."""

    def __init__(self) -> None:
        self.branches: dict[Branch, Ways] = {}
        self.operators: set[str] = set()
        self.work = self.steps = 0

    def before(self, operator: Any, args: Sequence[Any]) -> None:
        name = described(operator).name
        self.operators.add("isnan" if name in ("ne", "eq") and args[0] is args[1] else name)
        self.steps += not operator.is_view
        if name in _BRANCHING and all(map(is_plain, args)) and args[0].numel() and (site := current_site()):
            add_ways(self.branches, ((Branch("reference", site, kind), ways) for kind, ways in _ways(name, args)))

    def after(self, operator: Any, args: Sequence[Any], result: Any) -> None:
        if operator is torch.ops.aten._to_copy.default and args[0].is_floating_point() > result.is_floating_point():
            self.operators.add("trunc")
        self.work += result.numel() if isinstance(result, torch.Tensor) and not operator.is_view else 0


class MaskedRows:
    """Finds the rows of a softmax in which every score is masked. With a `seed`, it gives them other weights.

    A score is masked if it is minus infinity, or about as low as one of the `numbers` that the code has used so far.
    """

    def __init__(self, numbers: set[float], seed: int) -> None:
        self.found = False
        self._numbers, self._generator = numbers, np.random.default_rng(seed) if seed else None

    def after(self, operator: Any, args: Sequence[Any], result: Any) -> None:
        if described(operator).name not in _SOFTMAXES or not (is_plain(result) and result.numel()):
            return
        limit = max((number for number in self._numbers if number <= MASKING), default=-math.inf)
        rows = args[0].amax(args[1], keepdim=True).double() <= 0.9 * limit
        self.found |= bool(rows.any())
        if self._generator and rows.any():
            noise = torch.tensor(4 * self._generator.standard_normal(result.shape), dtype=result.dtype)
            result.copy_(torch.where(rows, noise, result))


def _ways(name: str, args: Sequence[Any]) -> Iterator[tuple[str, Ways]]:
    x = args[0]
    if name in _COMPARING:
        yield COMPARISON, _compared(getattr(torch, name)(x, args[1]), x, args[1])
    elif name in _BOUNDS:
        bounds: Any = (*args, *(-1.0, 1.0)[len(args) - 1 :]) if name == "hardtanh" else (*args, None, None)
        for kind, place, beyond in zip((LOWER, UPPER), _BOUNDS[name], (torch.lt, torch.gt), strict=True):
            if place and bounds[place] is not None:
                yield kind, _compared(beyond(x, bounds[place]), x, bounds[place])
    elif name in _CONDITIONS:
        yield SELECT, _compared(args[_CONDITIONS[name]])
    elif name in _LOSSES:
        yield "test for the ignored label", _compared(args[1] == args[_LOSSES[name]], args[1], args[_LOSSES[name]])
    elif name in ("tril", "triu"):
        offsets = torch.arange(1 - x.shape[-2], x.shape[-1])  # of each diagonal
        diagonal = args[1] if len(args) > 1 else 0
        cut = offsets > diagonal if name == "tril" else offsets < diagonal
        yield f"cut of a {name}", _compared(cut, offsets, diagonal)._replace(constants=frozenset())
    else:
        yield "test for NaN", _compared(x.isnan())


def _compared(taken: torch.Tensor, left: Any = None, right: Any = None) -> Ways:
    both = bool(taken.any()), not taken.all()
    if left is None or left.dtype is torch.bool or left.is_complex():
        return Ways(*both, math.inf)
    is_single = not isinstance(right, torch.Tensor) or right.numel() == 1
    constants = frozenset([float(right)] if is_single and math.isfinite(right) else ())
    gap = 0 if all(both) else float((left.double() - right).abs().nan_to_num(math.inf).min())
    return Ways(*both, gap, constants, not left.is_floating_point() or bool((left == left.round()).all()))


def is_plain(value: Any) -> bool:
    return not isinstance(value, torch.Tensor) or (value.layout == torch.strided and not value.is_nested)


def current_site() -> Site | None:
    """The user's expression that is running, or else a stock layer's. Torch's own checks of arguments have none."""
    frame, stock = inspect.currentframe(), None
    while frame and frame.f_code.co_name != "_make_call":
        role = _role(frame.f_code.co_filename)
        if role == "user":
            return site_at(frame.f_code, frame.f_lasti)
        if role == "library":
            return None
        stock = stock or (site_at(frame.f_code, frame.f_lasti) if role == "layer" else None)
        frame = frame.f_back
    return stock


@functools.cache
def _role(filename: str) -> str:
    file = Path(filename)
    if is_users_file(filename):
        return "user"
    if in_harness(filename) or not file.is_relative_to(_TORCH) or file.name == "module.py":
        return "passing"
    if file.is_relative_to(_TORCH / "nn" / "modules"):
        return "layer"
    return "library" if file.is_relative_to(_TORCH / "distributions") else "passing"
