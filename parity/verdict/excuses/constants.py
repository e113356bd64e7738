"""Forgives the rounding of a constant, by giving both sides the same one. The case is then judged in full."""

import dataclasses

import numpy as np

from parity.core.flows import Flow, Value
from parity.core.numerics import Precision
from parity.core.runs import Script, is_statistic
from parity.core.words import some
from parity.matching.shared import pair_constants, unshared
from parity.verdict.excuses.excuse import Hearing
from parity.verdict.verdicts import Verdict

# Once a constant is shared, those that are computed from it change, and are paired again.
_ROUNDS = 3
_CUTTING = {"floor", "ceil", "round", "trunc"}


def shared_constants(verdict: Verdict, hearing: Hearing) -> tuple[Verdict, bool]:
    sides, expected = hearing.sides, verdict.expected
    if not verdict.mismatches or verdict.numerics.standard is not Precision.FLOAT64:
        return verdict, False
    is_rounded = verdict.survey.has_rounded or expected.exact.has_rounded or expected.exact.operators & _CUTTING
    script = dataclasses.replace(verdict.script, cotangents=(), flow="constants")
    ours = (is_rounded and sides.port.flow(expected.case, verdict.numerics, script)) or Flow()
    theirs, shared, names = Flow(), set[Value](), dict[str, None]()
    for _ in range(_ROUNDS if ours.operations else 0):
        theirs = expected.flow("constants") or Flow()
        pairs = list(pair_constants(theirs, ours, half=bool(sides.half or verdict.survey.halves)))
        shared = shared.union(*({own, *others} for own, _, others in pairs))
        unequal = [(own, other, used) for own, other, used in pairs if not np.array_equal(own.elements, other)]
        if not (unequal and (again := expected.sharing([(own.elements, x) for own, x, _ in unequal]))):
            break
        expected = again
        names |= dict.fromkeys(
            name
            for own, _, used in unequal
            for value in (own, *used)
            for name in sorted(value.rounded or own.rounded or [f"at {own.maker and own.maker.site}"] * (not used))
        )
    if not names:
        return verdict.but(unshared=_unshared(verdict, hearing, theirs, ours, shared)), False
    other = hearing.again(expected, verdict.numerics, Script(numbers=verdict.script.numbers))
    note = f"Both sides got the port's value of a constant that one of them rounds: {some(list(names))}."
    left = _unshared(other, hearing, theirs, ours, shared) if other.mismatches else ()
    return other.but(unshared=left).noting(note), True


def _unshared(verdict: Verdict, hearing: Hearing, theirs: Flow, ours: Flow, shared: set[Value]) -> tuple[str, ...]:
    """A constant of the reference's that the port holds is the same on both sides already."""
    reference, runner = hearing.sides.reference.description, hearing.sides.reference.runner
    learnt = {*reference.trainable, *reference.frozen, *filter(is_statistic, reference.weights)}
    held = hearing.sides.correspondence.weights.held | learnt.difference(runner.computed if runner else ())
    open_ones = [name for name in unshared(theirs, shared) if name not in held]
    paired = {name for value in theirs.constants() for name in value.rounded}.difference(open_ones)
    stored = [key for key in verdict.expected.rounded_constants(held) if key not in paired]
    named = {key for value in theirs.constants() for key in value.keys}
    outside = [name for name in open_ones if name not in named]
    found = {"reference": [*stored, *outside], "port": unshared(ours, shared)}
    return tuple(
        f"the {side}'s constant {name} was rounded to float32, and has no twin"
        for side in found
        for name in found[side]
    )
