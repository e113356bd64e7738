"""Finds the modules in which faults start, by separating the error that a layer makes from the error it inherits."""

import dataclasses
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from parity.backends.torch.forcing import Forcing
from parity.core.correspondence import Edge
from parity.core.errors import PortError, Refused
from parity.core.numerics import Precision
from parity.core.report import Fault
from parity.core.runs import Kind, Slot, owner_of
from parity.core.tolerance import Difference
from parity.diagnosis.drift import half_faults
from parity.diagnosis.forced import DOUBT, Forced, can_force, unlike_arguments
from parity.diagnosis.lines import faults_by_value
from parity.verdict.judge import Judge
from parity.verdict.verdicts import Verdict


class Blame(NamedTuple):
    path: str
    message: str
    difference: Difference


def locate(judge: Judge, verdict: Verdict, final: bool = True) -> list[Fault]:
    """Every fault that `verdict` shows, in the order of computation, one for each module.

    From a verdict that is not `final`, only those that rounding cannot account for.
    """
    if verdict.numerics.half:
        return half_faults(judge, verdict)
    if judge.sides.is_unnamed:
        return faults_by_value(judge, verdict) or first_difference(judge, verdict, final)
    blames, calls = (
        _local_blames(judge, verdict) if verdict.mismatches and can_force(judge) else ([], verdict.run.calls)
    )
    if not final:
        blames = [blame for blame in blames if _is_certain(blame, verdict)]
    elif verdict.mismatches and not blames:
        blames = [_first_blame(verdict)]
    return _faults(judge, verdict, blames, calls)


def first_difference(judge: Judge, verdict: Verdict, final: bool = True) -> list[Fault]:
    """The same from the first tensor that differs, which takes no further run."""
    return _faults(judge, verdict, [_first_blame(verdict)] if verdict.mismatches and final else [], verdict.run.calls)


def _faults(judge: Judge, verdict: Verdict, blames: Sequence[Blame], calls: Counter[str]) -> list[Fault]:
    """A fault that needs no tensor, such as a missing draw, accounts for the blame on its module or on its caller."""
    blamed = {blame.path for blame in blames}
    plain = [
        dataclasses.replace(fault, caller=owner_of(fault.path))
        if fault.path and owner_of(fault.path) in blamed
        else fault
        for fault in verdict.faults
    ]
    explained = {fault.path: fault for fault in plain} | {owner_of(fault.path): fault for fault in plain}
    faults = [explained.get(blame.path) or _fault(blame, judge, verdict, calls) for blame in blames] + plain
    return list({fault.path: next(f for f in faults if f.path == fault.path) for fault in faults}.values())


def _is_certain(blame: Blame, verdict: Verdict) -> bool:
    found = blame.difference
    near_kinks = verdict.numerics.standard is Precision.FLOAT32 or verdict.expected.case.probe != "normal"
    return found.error > DOUBT**2 * found.allowance and not (found.slot.kind.is_gradient and near_kinks)


def _fault(blame: Blame, judge: Judge, verdict: Verdict, ours: Counter[str]) -> Fault:
    """Where the blamed module leaves out or adds a layer with weights, the fault goes by that layer's name."""
    theirs = verdict.expected.exact.calls
    seen = judge.sides.correspondence.values.layers - verdict.survey.out_of_sight if can_force(judge) else ()
    for path in [*theirs, *ours]:
        is_on_one_side = path in seen and 0 in (theirs[path], ours[path])
        if is_on_one_side and _caller(path, ours) == blame.path and _matters(path, verdict):
            user, other = ("reference", "port") if theirs[path] else ("port", "reference")
            message = f"the {user} calls it, and the {other} never does, nor uses all its weights"
            return Fault(path, message, caller=blame.path, difference=blame.difference)
    return Fault(blame.path, blame.message, difference=blame.difference)


def _matters(path: str, verdict: Verdict) -> bool:
    """Whether the module has weights that the port never uses, or that only the port uses."""
    gradients = [d for d in verdict.mismatches if d.slot.kind is Kind.GRADIENT and d.slot.owner == path]
    return any(not (d.expected.any() and d.actual.any()) for d in gradients)


def _caller(path: str, calls: Counter[str]) -> str:
    while path and not calls[path := owner_of(path)]:
        pass
    return path


def _first_blame(verdict: Verdict) -> Blame:
    """The first value that differs, or else the last gradient, since gradients flow from the last layer."""
    forward = [d for d in verdict.mismatches if not d.slot.kind.is_gradient]
    first = forward[0] if forward else verdict.mismatches[-1]
    return Blame(first.slot.owner, f"the {first.slot} is the first to differ", first)


def _local_blames(judge: Judge, verdict: Verdict) -> tuple[list[Blame], Counter[str]]:
    """The blames, and how often the port calls each layer."""
    try:
        forced = Forced(judge, verdict)
        found, forcing = forced.differences()
    except (Refused, PortError):  # the port's values may be more than the reference can take
        return [], verdict.run.calls
    differing = {d.slot.name for d in verdict.mismatches if d.slot.kind is Kind.LAYER}
    agreeing = {d.slot.name for d in verdict.differences if d.slot.kind is Kind.LAYER} - differing
    # A layer that agrees may be given something else, as a position code that reads only a length.
    loose = forced.orders.free | {Edge(Kind.LAYER_INPUT, path) for path in agreeing}
    wrong = [d for d in found if not d.ok and Edge(d.slot.kind, d.slot.name) not in loose]
    plain = [d for d in wrong if d.error > DOUBT * d.allowance]
    values, gradients = ([d for d in plain if d.slot.kind.is_gradient == which] for which in (False, True))
    shown = {d.slot.kind.is_gradient for d in verdict.mismatches}  # whether values differ, and whether gradients do
    if not (values or forced.passed):  # then a doubtful one is the best that there is
        values = [d for d in wrong if not d.slot.kind.is_gradient and (False in shown or not gradients)]
        gradients = gradients or [d for d in wrong if d.slot.kind.is_gradient and not values]
    wrong = values + (gradients if True in shown else [])
    passed = {
        each.effect.slot: Blame(each.caller, f"its own code gives {each.path} another `{each.argument}`", each.effect)
        for each in reversed(forced.passed)
    }
    homes = forced.paths - {edge.path for edge in forced.orders.free if edge.kind is Kind.LAYER}
    blames = list(_blames(found, {d.slot for d in wrong}, passed, forcing, homes))
    return _gathered(blames, homes), forced.port.calls


def _home(path: str, forced: set[str]) -> str:
    """The nearest module at or around `path` that is forced. Those inside it inherit each other's errors."""
    return path if not path or path in forced else _home(owner_of(path), forced)


def _gathered(blames: list[Blame], forced: set[str]) -> list[Blame]:
    """Several wrong gradients in modules that are not forced are one fault around them."""
    homes = Counter(_home(path, forced) for path in {blame.path for blame in blames})
    return [
        blame._replace(path=_home(blame.path, forced))
        if blame.difference.slot.kind is Kind.GRADIENT and homes[_home(blame.path, forced)] > 1
        else blame
        for blame in blames
    ]


def _blames(
    found: list[Difference], wrong: set[Slot], passed: dict[Slot, Blame], forcing: Forcing, forced: set[str]
) -> Iterator[Blame]:
    """A layer answers for what it returns, and its caller for what it is given. For gradients it is the reverse."""
    previous, blamed = "", set[str]()
    for difference in found:
        slot = difference.slot
        if slot in passed:
            blamed.add(passed[slot].path)
            yield passed[slot]
        elif slot in wrong:
            path, message = _describe(slot, forcing, previous)
            # A wrong value also gives wrong gradients, around it and in the weights that it uses.
            near = {path, _home(path, forced), *([owner_of(path)] if slot.kind is Kind.GRADIENT else [])}
            if not (slot.kind.is_gradient and (near & blamed or (not np.isfinite(difference.error) and blamed))):
                blamed.add(path)
                yield Blame(path, message, difference)
            if difference.misshapen:
                return  # nothing after it can be given the port's values
        if slot.kind is Kind.LAYER:
            previous = slot.name


def _describe(slot: Slot, forcing: Forcing, previous: str) -> tuple[str, str]:
    callers = forcing.callers
    if slot.kind is Kind.LAYER_INPUT:
        inside = previous.startswith(callers[slot]) and previous != callers[slot]
        between = f"between {previous} and" if inside else "before"
        return callers[slot], f"its own code {between} {slot.name} gives another value"
    if slot.kind is Kind.LAYER_COTANGENT:
        return callers[slot], f"its own code sends another gradient back to {slot.name}"
    if slot.kind in (Kind.LAYER_INPUT_COTANGENT, Kind.INPUT_GRADIENT):
        return slot.owner, "it sends another gradient back to its input"
    call = f" in call {slot.call + 1}" if slot.call else ""
    what = f"it returns another value{call}" if slot.kind in (Kind.LAYER, Kind.OUTPUT) else f"the {slot} differs"
    theirs, ours = unlike_arguments(forcing, (slot.owner, slot.call))
    if names := [f"`{name}`" for name in dict.fromkeys([*theirs, *ours]) if isinstance(name, str)] or [
        "a tensor"
    ] * bool(ours):
        return slot.owner, f"{what}. The two sides differ in passing it {', '.join(names)}, so look at its caller too"
    return slot.owner, f"given the same inputs, {what}"
