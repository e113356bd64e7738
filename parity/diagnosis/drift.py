"""Finds the operation at which a port in half precision first loses far more than its type's rounding."""

import dataclasses

from parity.core.flows import Operation, Value
from parity.core.report import Fault
from parity.core.tolerance import root_mean_square, typical_gap
from parity.verdict.halves import missing_upcasts
from parity.verdict.judge import Judge
from parity.verdict.verdicts import Verdict

# An operation is to blame if its error is more than this many epsilons, and this many times that of its operands.
_JUMP = 3


def half_faults(judge: Judge, verdict: Verdict) -> list[Fault]:
    """The faults of a half-precision verdict."""
    if not verdict.mismatches or verdict.faults:
        return verdict.faults
    found = verdict.mismatches[0]
    if upcasts := missing_upcasts(judge.sides, verdict):
        return [dataclasses.replace(fault, difference=found) for fault in upcasts]
    message = f"the mathematics agrees, but in {verdict.numerics} the port is far less exact than the reference"
    if not (operation := _first_jump(judge, verdict)):
        return [Fault(found.slot.owner, message, difference=found)]
    return [Fault(operation.scope, f"{message}, most of all here", difference=found).at(operation.site)]


def _first_jump(judge: Judge, verdict: Verdict) -> Operation | None:
    case, numerics, port = verdict.expected.case, verdict.numerics, judge.sides.port
    real = port.flow(case, numerics, dataclasses.replace(verdict.script, flow="all", numbers={}))
    wide = port.flow(case, numerics, dataclasses.replace(verdict.script, flow="widened"))
    if not (real and wide) or len(real.operations) != len(wide.operations):
        return None
    errors: dict[Value, float] = {}
    jumps = {}
    for ours, exact in zip(real.operations, wide.operations, strict=True):
        for value, wanted in zip(ours.results, exact.results, strict=True):
            if value.size and value.role.is_activation:
                errors[value] = typical_gap(wanted.elements, value.elements) / (root_mean_square(wanted.elements) or 1)
        before = max([numerics.precision.epsilon, *(errors.get(value, 0) for value in ours.operands)])
        if not ours.moves and before < 1:
            jumps[ours] = min(max(errors.get(value, 0) for value in ours.results), 1) / before
    return next((each for each in jumps if jumps[each] > _JUMP), None) or max(
        jumps, key=jumps.__getitem__, default=None
    )
