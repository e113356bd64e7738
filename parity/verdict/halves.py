"""The half-precision verdict. Float64 has shown that the mathematics agrees; now both sides run as they really do.

Each side's error is its distance from the float64 result. The port's may be a small multiple of the reference's.
"""

import dataclasses
from collections.abc import Iterator

import numpy as np

from parity.core.errors import PortError
from parity.core.numerics import Half, Numerics, Precision
from parity.core.report import Fault
from parity.core.runs import Kind
from parity.core.tolerance import HALF_CEILING, HALF_MULTIPLE, Difference, root_mean_square, scale_of, typical_gap
from parity.core.words import some
from parity.matching.upcasts import downcasts
from parity.verdict.measuring import aligned
from parity.verdict.sides import Sides
from parity.verdict.verdicts import VALUES, Verdict


def in_half(sides: Sides, exact: Verdict, half: Half) -> Verdict:
    """`exact` is the float64 verdict on the case, which passed. Both sides repeat its draws and its selections."""
    expected, numerics = exact.expected.without_gradients(), Numerics(half.precision, half.precision, half=half)
    script = dataclasses.replace(exact.script, cotangents=(), imposed=exact.run.selections)
    verdict = Verdict(expected, numerics, script=script, outputs=exact.outputs, orders=exact.orders)
    if (own_errors := expected.errors_in(half)) is None:
        return verdict.setting_aside(VALUES, f"the reference raises in {numerics}", ())
    try:
        survey = sides.port.survey(expected.case, numerics)
        run = sides.port.run(expected.case, numerics, dataclasses.replace(script, numbers={}))
    except PortError as error:
        fault = Fault(error.path, f"in {numerics} the port raises {error}").at(error.site)
        return verdict.but(plain_faults=(fault,), raised=True)
    paired = aligned(sides, exact.but(expected=expected, run=run)).differences
    results = [found for found in paired if found.slot.kind in (Kind.OUTPUT, Kind.STATE)]

    def judged(errors: dict) -> Iterator[Difference]:
        for found in (each for each in results if np.isfinite(errors.get(each.slot, np.inf))):
            size = root_mean_square(found.expected)
            limit = HALF_MULTIPLE * max(errors[found.slot], half.precision.epsilon * size / 2, half.precision.tiny)
            error = typical_gap(found.expected, found.actual)
            if errors[found.slot] <= HALF_CEILING * size or not size:
                yield dataclasses.replace(
                    found, error=error, allowance=limit, scale=scale_of(found.expected), typical=True
                )

    differences = tuple(judged(dict(own_errors)))
    if not all(found.ok for found in differences):  # one run of the reference can be lucky
        differences = tuple(judged(dict(expected.errors_in(half, nearby=True) or own_errors)))
    verdict = verdict.but(survey=survey, run=run, differences=differences)
    if not differences or len(differences) < len(results):
        return verdict.setting_aside(VALUES, f"in {numerics} the reference itself overflows or is far off", differences)
    return verdict


def missing_upcasts(sides: Sides, verdict: Verdict) -> list[Fault]:
    """One fault for each module in which the port holds in half precision what the reference holds in float32."""
    half, script = verdict.numerics.half, dataclasses.replace(verdict.script, flow="widened")
    assert half
    if not verdict.survey.halves or not (flow := sides.port.flow(verdict.expected.case, verdict.numerics, script)):
        return []
    faults: dict[str, Fault] = {}
    for operation, held in downcasts(flow, verdict.expected.held_in(half)):
        message = f"the port holds a value in {half.precision} here, which the reference keeps in float32. Upcast it"
        fault = Fault(held.path, message, reference_source=held.source, reference_line=held.line)
        faults.setdefault(held.path, fault.at(operation.site))
    return list(faults.values())


def less_precise(verdict: Verdict) -> Fault:
    """The fault of a port that works in half precision, where neither the reference nor the user asks for that."""
    first, *others = verdict.survey.halves
    worst = max((d.error / d.scale for d in verdict.differences if d.slot.kind is Kind.OUTPUT and d.scale), default=0)
    mathematics = f"agrees on this case, to {worst:.0e}" if not verdict.failed else "differs too"
    places = some(list(dict.fromkeys(each.what for each in (first, *others))))
    message = (
        f"the port works in {first.precision}, and the reference in {Precision.FLOAT32} or more: {places}. Computed in "
        f'float64, the mathematics {mathematics}. If the port is meant to run so, pass precision="{first.precision}"'
    )
    return Fault(first.path, message).at(first.site)
