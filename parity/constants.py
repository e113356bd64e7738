"""Constants that were built in float32, such as a position table. Their rounding would hide a small fault."""

from collections.abc import Callable, Mapping, Sequence
from fnmatch import fnmatchcase
from typing import Any

import jax
import numpy as np

from parity.report import Fault
from parity.runs import Kind, Precision, Slot, owner_of
from parity.tolerance import Difference, scale_of
from parity.torch_side.state import State

_ROUNDINGS = 4


def matches(key: str, pattern: str) -> bool:
    """As a glob, where `*.pe` also takes the top module's own `pe`."""
    return fnmatchcase(key, pattern) or fnmatchcase(f".{key}", pattern)


def make_exact(
    state: State, constants: Mapping[str, Callable[[tuple[int, ...]], Any]]
) -> tuple[list[str], list[Fault]]:
    """Gives `state` the exact value of each constant. Returns their keys, and a fault for each that was not near it."""
    keys, faults = [], []
    for held in (state.weights, state.unstored):
        for key, stored in held.items():
            if formula := next((formula for pattern, formula in constants.items() if matches(key, pattern)), None):
                with jax.enable_x64(True):
                    held[key] = np.broadcast_to(np.asarray(formula(stored.shape), np.float64), stored.shape)
                keys.append(key)
                faults += _check(key, stored, held[key])
    return keys, faults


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
