"""Says that the two sides' names do not correspond, and proposes a `rename` table once it has been run."""

from collections.abc import Callable
from typing import Any

from chronax.transplant import TransplantError
from parity.backends.connecting import Connection, NoCorrespondence
from parity.cases.depths import Check
from parity.core.case import Case
from parity.core.errors import Refused
from parity.core.numerics import FLOAT64
from parity.core.words import count
from parity.verdict.judge import Judge

_MOST_PROBLEMS = 6


def missing_map(
    error: TransplantError,
    connect: Callable[..., Connection],
    judge_of: Callable[[Connection], Judge],
    example: Callable[[Any], Case],
) -> list[str]:
    """The lines of the report, with the proposal first."""
    problems = [problem.message for problem in error.problems]
    more = [f"And {count(len(problems) - _MOST_PROBLEMS, 'more problem')}."] * (len(problems) > _MOST_PROBLEMS)
    start = "The port's names are not the reference's, so it needs a weight map."
    return [f"{start} {_proposal(error, connect, judge_of, example)}", *problems[:_MOST_PROBLEMS], *more]


def _proposal(
    error: TransplantError,
    connect: Callable[..., Connection],
    judge_of: Callable[[Connection], Judge],
    example: Callable[[Any], Case],
) -> str:
    first: Any = None
    runs = []
    for table in filter(None, (error.rename, *error.alternatives)):
        try:
            found = connect(rename=table, unpaired=["*"])
            first = first or judge_of(found)
            judge = first.fork(port=first.sides.port.moved_by(found.transfer), correspondence=found.correspondence)
            verdict = judge.verdict(
                judge.expect(example(judge.sides.cases)), Check(FLOAT64, gradients=False), final=False
            )
        except (NoCorrespondence, Refused):
            continue
        if verdict.passed:
            return f"With this table the two agree on the example: rename={table!r}"
        runs += [] if verdict.raised else [table]
    if runs:
        return (
            f"With this table the port runs, but its results differ, as they do with each of the {len(runs)} tried. "
            f"Either the table or the port is wrong: rename={runs[0]!r}"
        )
    return "Pass your converter as `convert=`, or a table as `rename=`."
