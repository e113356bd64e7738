"""Finds the elements that are not judged: those that the user marks, and those that a wholly masked softmax row sets.

Such a row has no defined value: torch's own kernels give zeros, a mean or NaN. So the row is given other weights in the
reference, and whatever moves is undefined.
"""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from parity.core.case import Case
from parity.core.errors import WrongUse, pass_on
from parity.core.numerics import is_inexact
from parity.core.runs import Kind, Run, Slot
from parity.core.tolerance import element_gaps

_MOVES = 4


def undefined_in(plain: Mapping[Slot, np.ndarray], rerun: Callable[[int], Run]) -> dict[Slot, np.ndarray]:
    """For each of the values in `plain` that has some, its undefined elements. `rerun(seed)` moves the rows."""
    moved = {slot: np.zeros(value.shape, bool) for slot, value in plain.items() if not slot.kind.is_gradient}
    for seed in range(1, _MOVES + 1):
        for slot, value in rerun(seed).tensors.items():
            if slot in moved and value.shape == moved[slot].shape:
                moved[slot] |= element_gaps(plain[slot], value) > 0
    return {slot: _with_flat_ones(plain[slot], where) for slot, where in moved.items() if where.any()}


def ignored_in(run: Run, case: Case, dont_care: Callable[..., Any] | None) -> dict[Slot, np.ndarray]:
    """The elements that `dont_care` marks, in each output or layer's output whose shape starts with the mark's."""
    if not dont_care or len(case.calls) > 1:
        return {}
    marked = np.asarray(pass_on(dont_care, *case.calls[0].args, **case.calls[0].kwargs))
    if marked.dtype != bool:
        raise WrongUse(f"dont_care must return an array of booleans, got {marked.dtype}.")
    found = {
        slot: np.broadcast_to(marked.reshape(marked.shape + (1,) * (value.ndim - marked.ndim)), value.shape)
        for slot, value in run.tensors.items()
        if slot.kind in (Kind.LAYER, Kind.OUTPUT) and value.shape[: marked.ndim] == marked.shape
    }
    if not any(slot.kind is Kind.OUTPUT for slot in found):
        shapes = ", ".join(str(list(value.shape)) for value in run.of(Kind.OUTPUT).values())
        raise WrongUse(f"dont_care gives shape {list(marked.shape)}, but no output starts with it. They have {shapes}.")
    return found if marked.any() else {}


def _with_flat_ones(value: np.ndarray, moved: np.ndarray) -> np.ndarray:
    """A ReLU's zero may stay as it is by chance. It counts as moved if all else in its line has, along some axis."""
    stayed = ~moved & (value != 0)
    for axis in range(moved.ndim) if is_inexact(value) else ():
        moved = moved | (moved.any(axis, keepdims=True) & ~stayed.any(axis, keepdims=True))
    return moved
