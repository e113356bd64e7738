"""Finds the number that a port uses, such as its epsilon, from the error that it leaves."""

import dataclasses
import math
from collections.abc import Callable

import numpy as np

from parity.core.tolerance import Difference, scale_of
from parity.diagnosis.edits.edit import Edit

_MOST_STEPS = 12
# The search goes on only while a straight line through the last two runs accounts for this share of the squared error.
_EXPLAINED = 0.3


def fit(edit: Edit, found: Difference, residual: Callable[[Edit], np.ndarray | None]) -> tuple[Edit, float]:
    """`edit` with the number, if it has one, that best removes `found`; and the largest error that is left.

    `residual` is the reference's tensor under an edit, less the port's. The method is the secant's, in least squares.
    """
    last = residual(edit)
    if last is None or isinstance(edit.now, str) or isinstance(edit.was, str) or not math.isfinite(found.error):
        return edit, math.inf if last is None else scale_of(last)
    before, earlier, value = edit.was, np.nan_to_num(found.expected) - np.nan_to_num(found.actual), edit.now
    noise, reach = np.finfo(float).eps * found.scale, 0.0
    for _ in range(_MOST_STEPS):
        if scale_of(earlier) < scale_of(last):
            before, earlier, value, last = value, last, before, earlier
        slope = (earlier - last) / (before - value)
        length, overlap = np.vdot(slope, slope).real, np.vdot(slope, last).real
        reach = reach if scale_of(earlier) < 64 * noise else scale_of(slope)
        if overlap**2 <= _EXPLAINED * length * np.vdot(last, last).real:
            break
        step = float(value - overlap / length)
        step = value / 16 if step < 0 < value and edit.what == "epsilon" and scale_of(last) > found.allowance else step
        if step == value or (following := residual(dataclasses.replace(edit, now=step))) is None:
            break
        before, earlier, value, last = value, last, step, following
        if scale_of(last) <= 4 * noise:
            break
    if scale_of(earlier) < scale_of(last):
        value, last = before, earlier
    rest = scale_of(last)
    return dataclasses.replace(edit, now=_plainest(value, 4 * max(rest, noise) / reach if reach else 0)), rest


def _plainest(value: float, within: float) -> float:
    """The number with the fewest digits that the values cannot tell from `value`."""
    roundings = (0.0, *(float(f"{value:.{digits}g}") for digits in range(1, 17)))
    return next((rounded for rounded in roundings if abs(rounded - value) <= within), value)
