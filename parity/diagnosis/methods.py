"""The two ways in which a session can diagnose a failure."""

import contextlib
import dataclasses
from collections.abc import Sequence

from parity.cases.depths import Check
from parity.core.errors import PortError, Refused
from parity.core.report import Fault
from parity.diagnosis.boundaries import boundaries
from parity.diagnosis.causes import explain
from parity.diagnosis.lines import merged, with_lines
from parity.diagnosis.location import first_difference, locate
from parity.verdict.judge import Judge
from parity.verdict.session import Diagnosis


def _finish(judge: Judge, faults: Sequence[Fault]) -> tuple[list[Fault], list[str]]:
    """Gives each fault its line, merges those that repeat, and looks for their causes."""
    placed = list(faults)
    unplaced = (fault for fault in faults[::-1] if fault.numerics and not (fault.source or fault.numerics.half))
    for first in {id(fault.case): fault for fault in unplaced}.values():
        assert first.case
        assert first.numerics
        numbers = [number for number, fault in enumerate(faults) if fault.case is first.case]
        with contextlib.suppress(Refused, PortError):  # the fault stands without its line
            check = Check(dataclasses.replace(first.numerics, standard=first.numerics.precision))
            verdict = judge.fork().verdict(judge.expect(first.case), check, final=False)
            for number, fault in zip(numbers, with_lines(judge, verdict, [faults[n] for n in numbers]), strict=True):
                placed[number] = fault
    return explain(judge, merged(placed, judge))


FIRST_DIFFERENCE = Diagnosis(first_difference)  # for a difference that is expected, and so need not be located
IN_FULL = Diagnosis(locate, boundaries, _finish, frugal=FIRST_DIFFERENCE)
