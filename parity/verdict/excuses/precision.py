"""Forgives differences that come from how precisely the code is written or compiled, and not from what it computes."""

import dataclasses
import math

from parity.cases.probes import is_plain
from parity.core.backend import Ability
from parity.core.numerics import FLOAT32, Precision
from parity.core.runs import Script
from parity.core.words import some
from parity.matching.numbers import longer_forms
from parity.verdict.excuses.excuse import Hearing
from parity.verdict.verdicts import VALUES, Verdict

# The largest share of a tensor's scale that is put down to XLA's fusions in float64.
_FUSED = 1e-9


def fewer_digits(verdict: Verdict, hearing: Hearing) -> tuple[Verdict, bool]:
    """One side writes a number with fewer digits, and in float32 it is the same number. Both get the longer form."""
    is_open = hearing.sides.strictness.allows_float32 and verdict.numerics.standard is Precision.FLOAT64
    numbers = longer_forms(verdict.expected.exact.numbers, verdict.survey.numbers) if is_open else {}
    if not (verdict.mismatches and numbers and (expected := verdict.expected.with_numbers(numbers))):
        return verdict, False
    other = hearing.again(expected, verdict.numerics, Script(numbers=numbers))
    if other.raised or not {d.slot for d in other.mismatches} <= {d.slot for d in verdict.mismatches}:
        return verdict, False
    notes = (
        f"The {'reference' if short in verdict.expected.exact.numbers else 'port'} writes {short!r} for {long!r}. "
        "In float32 they are one number, so the float64 check used the longer one."
        for short, long in numbers.items()
    )
    return other.noting(*notes), len(other.mismatches) < len(verdict.mismatches)


def own_float32(verdict: Verdict, hearing: Hearing) -> tuple[Verdict, bool]:
    """A side that rounds to float32 by itself cannot agree to float64 rounding, so it is held to float32's."""
    if verdict.numerics.standard is not Precision.FLOAT64:
        return verdict, False
    script, relaxed = Script(numbers=verdict.script.numbers), None
    if verdict.raised:
        relaxed = hearing.again(verdict.expected, FLOAT32, script)
        leaks = [] if relaxed.raised else [f"in float64, {verdict.faults[-1].message}"]
    else:
        leaks = _leaks(verdict, hearing) if verdict.mismatches else []
    if not leaks:
        return verdict, False
    if not hearing.sides.strictness.allows_float32:
        advice = "This may be float32 rounding, which `allow_float32=True` accepts"
        return verdict.noting(f"{advice}: {'; '.join(leaks)}."), False
    numerics = dataclasses.replace(verdict.numerics, standard=Precision.FLOAT32)
    relaxed = relaxed or hearing.again(verdict.expected, numerics, script)
    return relaxed.noting(f"Judged in float32 only, which can miss a small fault: {'; '.join(leaks)}."), True


def double_rounding(verdict: Verdict, hearing: Hearing) -> tuple[Verdict, bool]:
    """XLA may compute a value once for each use, and round it differently each time.

    Its rounding then no longer cancels in x / |x|, nor in a softmax's x - max(x), which overflows from about 1e9. An
    extreme case is set aside if the port agrees when it runs one operation at a time.
    """
    sides, found, expected = hearing.sides, verdict.mismatches, verdict.expected
    is_open = hearing.final and Ability.UNFUSED in sides.port.abilities and not is_plain(expected.case)
    is_small = verdict.numerics.standard is Precision.FLOAT32 or all(
        d.error <= _FUSED * (expected.tolerance.largest_gradient if d.slot.kind.is_gradient else d.scale) for d in found
    )
    overflows = any(not math.isfinite(d.error) for d in found)
    if not (is_open and found and is_small) or verdict.faults or (overflows and sides.strictness.declared):
        return verdict, False
    unfused = hearing.again(expected, verdict.numerics, Script(numbers=verdict.script.numbers, unfused=True))
    if unfused.failed:
        return verdict, False
    why = f"under jit the port {'overflows' if overflows else 'is off'} in {verdict.numerics}, and op by op it agrees"
    return unfused.setting_aside(VALUES, why, unfused.differences), True


def _leaks(verdict: Verdict, hearing: Hearing) -> list[str]:
    casts = verdict.survey.casts if verdict.survey.stays_narrow else []
    computed = hearing.sides.correspondence.weights.rounded()
    return [
        *(f"the port casts to float32 or less in {where}" for where in casts),
        *[f"the port's weights were computed in float32 ({some(computed)})"] * bool(computed),
        *verdict.unshared,
    ]
