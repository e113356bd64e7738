"""Sets up the judge for a reference and a port, and settles how the port is called and what of it is compared."""

import dataclasses
import functools
from collections.abc import Callable, Sequence
from typing import Any, cast

from parity.backends.connecting import Connection, NoCorrespondence, connect
from parity.backends.jax.kinds import Style
from parity.backends.recorded.model import RecordedReference
from parity.cases.depths import Check
from parity.cases.drawing import CaseSource
from parity.cases.probes import EXAMPLE
from parity.checks.left_out import left_out_weights
from parity.checks.precisions import half_of
from parity.checks.proposals import missing_map
from parity.core.case import Case, Inputs
from parity.core.errors import PortError, Refused, Unfit
from parity.core.numerics import FLOAT64
from parity.core.reference import Reference
from parity.core.report import Unreached
from parity.core.runs import Kind
from parity.core.settings import Settings
from parity.matching.fields import choose_fields
from parity.verdict.judge import Judge
from parity.verdict.session import Session
from parity.verdict.sides import Sides, Strictness


def judge_for(
    session: Session,
    reference: Reference,
    port: Any,
    settings: Settings,
    strictness: Strictness,
    calls: Sequence[Inputs],
    *,
    as_used: bool = False,
) -> Judge | None:
    """`port` is as `connect` takes it. `calls` are an example and those that follow it.

    With `as_used`, the port is compiled as users do. What shows without running it goes to `session`. There is no
    judge if the weights do not correspond.
    """

    def joined(**changes: Any) -> Connection:
        changed = dataclasses.replace(settings, **changes) if changes else settings
        flags = {"optimise": as_used, "widens": strictness.allows_float32}
        return connect(reference.description, port, changed, calls[0], **flags)

    def judge_of(found: Connection) -> Judge:
        sides = Sides(reference, found.port, found.correspondence, strictness, None, found.hints, half)
        if not reference.runner:
            return Judge(sides)
        description, held = reference.description, found.correspondence.weights.held
        reference.runner.computed = set(description.frozen) - held if held and not description.all_frozen else ()
        cases = CaseSource(description, settings, held, calls)
        sides = _on_common_outputs(dataclasses.replace(sides, cases=cases), example(cases))
        storage = half.precision if half and half.weights else found.storage
        return Judge(dataclasses.replace(sides, storage=storage))

    def example(cases: CaseSource | None) -> Case:
        if cases is None:
            return cast(RecordedReference, reference).answers[0].case
        return cases.draw(calls[0], EXAMPLE, settings.modes[0], 0)

    half = reference.half
    if reference.runner:
        case = example(CaseSource(reference.description, settings, (), calls))
        half = half_of(reference, settings, [dataclasses.replace(case, train=m == "train") for m in settings.modes])
    if half:  # a port in half precision has to cast to float32
        strictness = dataclasses.replace(strictness, allows_float32=True)
    session.add_faults(reference.faults)
    try:
        found = joined()
    except NoCorrespondence as failure:
        if failure.error and failure.error.unmatched:
            session.cannot_check(*missing_map(failure.error, joined, judge_of, example))
        else:
            session.add_faults(failure.faults)
        return None
    except Unfit as error:
        session.cannot_check(str(error))
        return None
    session.add_faults(found.faults, found.hints)
    session.note(*found.notes)
    judge = judge_of(found)
    if found.style is Style.EQUINOX and settings.per_sample is None and not settings.call_port:
        mapped, case = judge_of(joined(per_sample=True)), example(judge.sides.cases)
        judge = better_of(session, mapped, functools.partial(lambda plain: plain, judge), case, "")
        session.note(*["The port takes one sample, so it was mapped over axis 0."] * (judge is mapped))
    if judge.sides.is_unnamed and reference.description.layers:
        session.note("No layer of the port is paired by name, so its layers were checked through its results.")
    if reference.runner:
        _say_what_is_left_out(session, judge)
        if settings.convert and (faults := left_out_weights(judge, example(judge.sides.cases), settings)):
            session.add_faults(faults)
            return None
    return judge


def better_of(session: Session, plain: Judge, other: Callable[[], Judge | None], case: Case, note: str) -> Judge:
    """Of two ways to call the port, the one that does better on `case`. The `other` comes with `note`."""
    try:
        expected = plain.expect(case)
    except Refused:
        return plain

    def merit(judge: Judge) -> tuple[bool, bool, bool, int]:
        verdict = judge.fork().verdict(expected, Check(FLOAT64), final=False)
        forward = [found for found in verdict.differences if not found.slot.kind.is_gradient]
        fits = not any(found.misshapen for found in forward if found.slot.kind is Kind.OUTPUT)
        near = sum(found.error <= 1e-3 * found.scale for found in forward)
        return not verdict.failed, not verdict.raised, fits, near

    if (as_given := merit(plain))[0] or not (second := other()) or merit(second) <= as_given:
        return plain
    session.note(*filter(None, [note]))
    return second.fork(cases=plain.sides.cases)


def _on_common_outputs(sides: Sides, case: Case) -> Sides:
    """Where the reference returns a model output, only the fields that the port returns too are compared."""
    live: Any = sides.reference
    try:
        outputs = sides.port.survey(case, FLOAT64).outputs if live.runner.fields else {}
    except PortError:  # the first case reports that
        return sides
    if not outputs:
        return sides
    live.runner.left_out, unpaired = choose_fields(live.runner.fields, outputs)
    return dataclasses.replace(sides, port=sides.port.without_outputs(unpaired)) if unpaired else sides


def _say_what_is_left_out(session: Session, judge: Judge) -> None:
    runner, cases = judge.sides.reference.runner, judge.sides.cases
    assert cases
    steps = [each.path[0] for each in cases.passed_back if each.path]
    passed = {list(runner.fields)[step] if isinstance(step, int) else step for step in steps} if runner.fields else ()
    if names := [name for name in runner.left_out if name not in passed]:
        session.note(f"These fields of the reference's output were left out: {', '.join(names)}.")
    for name in (name for name in names if runner.fields[name] is None):
        session.coverage.add_unreached(Unreached("input", f"no later call was given {name}, which `then=` can do"))
