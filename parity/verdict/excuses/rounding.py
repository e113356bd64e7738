"""Forgives what the reference's own rounding accounts for, and sets aside what it makes impossible to judge."""

import dataclasses
import math

import numpy as np

from parity.core.numerics import Precision
from parity.core.runs import Kind, Slot
from parity.core.tolerance import JUMP_REACH, MULTIPLE, SMOOTH_REACH, Difference, distance
from parity.verdict.excuses.excuse import Hearing
from parity.verdict.verdicts import GRADIENTS, VALUES, Verdict


def masked_rows(verdict: Verdict, hearing: Hearing) -> tuple[Verdict, bool]:
    """The elements were left out when the tensors were set side by side. This only counts the case."""
    return verdict, bool(verdict.expected.unjudged.undefined)


def no_finite_answer(verdict: Verdict, hearing: Hearing) -> tuple[Verdict, bool]:
    expected = verdict.expected
    outputs = expected.exact.of(Kind.OUTPUT)
    # Extreme weights can take a float64 run past float32's largest number, which is what `finfo` gives in it.
    standard = Precision.FLOAT32 if expected.case.extreme and verdict.mismatches else verdict.numerics.standard
    if not all(expected.tolerance.covers(slot, standard) for slot in outputs):
        return verdict.setting_aside(VALUES, "the reference overflows in float32", ()), True
    if outputs and all(expected.unjudged.where(slot).all() for slot in outputs) and not verdict.failed:
        return verdict.setting_aside(VALUES, "no element of the outputs is both defined and wanted", ()), True
    before = verdict
    if expected.case.gradients and any(np.isnan(output).any() for output in outputs.values()):
        values = (d for d in verdict.differences if not d.slot.kind.is_gradient)
        verdict = verdict.setting_aside(GRADIENTS, "the reference returns NaN, which has no gradient", values)
    if not verdict.failed and not any(np.isfinite(output).any() for output in outputs.values()):
        verdict = verdict.setting_aside(VALUES, "the reference returns no finite value", verdict.differences)
    return verdict, verdict is not before


def measured_rounding(verdict: Verdict, hearing: Hearing) -> tuple[Verdict, bool]:
    """Raises an allowance as far as jitter shows to be rounding.

    One float32 run can be lucky on a tiny tensor, and so allow too little. It can also be far off for another reason
    than rounding, which is why an allowance has a ceiling until jitter confirms it.
    """
    expected, standard, found = verdict.expected, verdict.numerics.standard, verdict.mismatches
    uncapped = {d.slot: max(d.allowance, _uncapped(verdict, d)) for d in found}
    if not hearing.final or verdict.faults:
        return _allowing(verdict, uncapped), False
    if not found:
        return verdict, False
    if any(d.error > uncapped[d.slot] for d in found) and (why := expected.unsteadiness()):
        return verdict.but(doubts=(*verdict.doubts, why)), False
    within = SMOOTH_REACH / MULTIPLE[standard]
    errors = {
        d.slot: d.error * (within if d.error <= uncapped[d.slot] else 1)
        for d in found
        if not d.misshapen and d.slot in expected.exact.tensors
    }
    rounding = expected.rounding(errors, verdict.run.selections, standard)
    allowances = {}
    for d in (d for d in found if d.slot in errors):
        spread = rounding.spreads.get(d.slot, 0)
        smooth = SMOOTH_REACH * spread if expected.is_smooth(d.slot, spread, standard) else 0
        allowances[d.slot] = max(d.allowance, smooth, min(uncapped[d.slot], MULTIPLE[standard] * spread))
    revised = _allowing(verdict, allowances).but(rounding=rounding)
    return revised, len(revised.mismatches) < len(found)


def jumps(verdict: Verdict, hearing: Hearing) -> tuple[Verdict, bool]:
    """Sets aside the tensors in which the reference jumps, under jitter, by as much as the port differs."""
    if not (rounding := verdict.rounding):
        return verdict, False
    standard, singular = verdict.numerics.standard, {slot.kind.is_gradient for slot in rounding.singular}

    def is_jump(found: Difference) -> bool:
        if found.slot not in rounding.spreads:
            return False
        lost = rounding.lost.get(found.slot)
        if lost is not None and distance(found.expected[~lost], found.actual[~lost]) <= found.allowance:
            return True
        if not math.isfinite(found.error):
            return found.slot.kind.is_gradient in singular
        if rounding.refused and found.error <= _uncapped(verdict, found):  # so the spread may be too small
            return True
        spread = rounding.spreads[found.slot]
        return not verdict.expected.is_smooth(found.slot, spread, standard) and found.error <= JUMP_REACH * spread

    slots = {found.slot for found in verdict.mismatches if is_jump(found)}
    kept = (d for d in verdict.differences if d.slot not in slots)
    if any(not slot.kind.is_gradient for slot in slots):
        why = f"the reference jumps within {standard} rounding of the case, as at a tie"
        return verdict.setting_aside(VALUES, why, kept), True
    if slots:
        why = f"its gradient jumps within {standard} rounding of the case, as at a kink"
        return verdict.setting_aside(GRADIENTS, why, kept), True
    return verdict, False


def _uncapped(verdict: Verdict, found: Difference) -> float:
    is_expected = found.slot in verdict.expected.exact.tensors
    return verdict.expected.tolerance.uncapped(found.slot, verdict.numerics.standard) if is_expected else 0


def _allowing(verdict: Verdict, allowances: dict[Slot, float]) -> Verdict:
    revised = (dataclasses.replace(d, allowance=allowances.get(d.slot, d.allowance)) for d in verdict.differences)
    return verdict.but(differences=tuple(revised)) if allowances else verdict
