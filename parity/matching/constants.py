"""Constants that were built in float32, such as a position table. Their rounding would hide a small fault."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import jax
import numpy as np

from chronax.transplant import matches
from parity.core.case import Arrays
from parity.core.numerics import Precision
from parity.core.report import Fault
from parity.core.runs import Kind, Slot, owner_of
from parity.core.tolerance import Difference, scale_of

_ROUNDINGS = 4


def exact_constants(
    tensors: Arrays, constants: Mapping[str, Callable[[tuple[int, ...]], Any]]
) -> tuple[dict[str, np.ndarray], list[Fault]]:
    """The exact value of each of `tensors` that has a formula, and a fault for each that is not near that value."""
    exact = {}
    for key, stored in tensors.items():
        if formula := next((formula for pattern, formula in constants.items() if matches(key, pattern)), None):
            with jax.enable_x64(True):
                exact[key] = np.broadcast_to(np.asarray(formula(stored.shape), np.float64), stored.shape)
    return exact, [fault for key in exact for fault in _check(key, tensors[key], exact[key])]


def rounding_of(indices: Sequence[np.ndarray], scale: float) -> Any:
    """The allowance for a constant's elements. One computed from its index n in float32 carries the rounding of n."""
    return _ROUNDINGS * Precision.FLOAT32.epsilon * scale * (1 + sum(indices))


def _check(key: str, stored: np.ndarray, exact: np.ndarray) -> list[Fault]:
    scale = scale_of(exact)
    allowances = np.broadcast_to(rounding_of(np.indices(stored.shape, sparse=True), scale), stored.shape)
    wrong = ~(np.isclose(stored, exact, rtol=0, atol=allowances, equal_nan=True))
    if not wrong.any():
        return []
    shown = np.where(wrong, exact, stored)
    error = float(np.abs(shown - stored)[wrong].max())
    difference = Difference(Slot(Kind.STATE, key), error, float(allowances[wrong].min()), scale, stored, shown)
    return [
        Fault(owner_of(key), f"the constant {key} is not the rounding of its declared formula", difference=difference)
    ]
