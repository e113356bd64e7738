"""Finds the modules in which faults start, by separating the error that a layer makes from the error it inherits."""

import contextlib
import dataclasses
from collections import Counter
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from parity.alignment import pair_outputs
from parity.jax_side.runner import JaxSide
from parity.judge import Judge, Verdict
from parity.report import Fault
from parity.runs import Kind, Precision, Run, Slot, owner_of
from parity.tolerance import Difference, Tolerance, distance
from parity.torch_side.forcing import Fits, Forcing

# A local error rests on a single float32 run. Within this factor of its allowance it may be that run's luck.
_DOUBT = 8


class Blame(NamedTuple):
    path: str
    message: str
    difference: Difference


def locate(judge: Judge, verdict: Verdict, *, final: bool = True, forced: bool = True) -> list[Fault]:
    """Every fault that `verdict` shows, in the order of computation, one for each module.

    From a verdict that is not `final`, only those that rounding cannot account for. Unless `forced`, only the first
    tensor that differs, which takes no further run.
    """
    faults = list(verdict.faults)
    if verdict.mismatches:
        blames = _local_blames(judge, verdict) if forced else []
        blames = (blames or [_first_blame(verdict)]) if final else [b for b in blames if _is_certain(b, verdict)]
        explained = {fault.path: fault for fault in faults} | {owner_of(fault.path): fault for fault in faults}
        for fault in faults:
            if any(blame.path == owner_of(fault.path) != fault.path for blame in blames):
                fault.caller = owner_of(fault.path)
        located = [explained.get(blame.path) or _fault(blame, verdict) for blame in blames]
        faults = located + faults
    for fault in faults:
        fault.case, fault.precision = verdict.baseline.case, verdict.precision
        fault.seen = f"{verdict.precision}, {verdict.baseline.case}"
    return list({fault.path: next(f for f in faults if f.path == fault.path) for fault in faults}.values())


def _is_certain(blame: Blame, verdict: Verdict) -> bool:
    found = blame.difference
    near_kinks = verdict.standard is Precision.FLOAT32 or verdict.baseline.case.probe != "normal"
    return found.error > _DOUBT**2 * found.allowance and not (found.slot.kind.is_gradient and near_kinks)


def _fault(blame: Blame, verdict: Verdict) -> Fault:
    theirs, ours = verdict.baseline.exact.calls, verdict.run.calls
    paired = verdict.baseline.side.paths if verdict.baseline.side else ()
    for path in [*theirs, *ours]:
        if theirs[path] != ours[path] and path in paired and _caller(path, verdict) == blame.path:
            user, other = ("reference", "port") if theirs[path] else ("port", "reference")
            message = f"the {user} calls it, and the {other} never does, nor uses all its weights"
            if 0 in (theirs[path], ours[path]) and _matters(path, verdict):
                return Fault(path, message, caller=blame.path, difference=blame.difference)
    return Fault(blame.path, blame.message, difference=blame.difference)


def _matters(path: str, verdict: Verdict) -> bool:
    """Whether the module has weights that the port never uses, or that only the port uses."""
    gradients = [d for d in verdict.mismatches if d.slot.kind is Kind.GRADIENT and d.slot.owner == path]
    return any(not (d.expected.any() and d.actual.any()) for d in gradients)


def _caller(path: str, verdict: Verdict) -> str:
    while path and not verdict.run.calls[path := owner_of(path)]:
        pass
    return path


def _first_blame(verdict: Verdict) -> Blame:
    """Without a live reference, the first tensor that differs has to do. Gradients flow from the last layer."""
    forward = [d for d in verdict.mismatches if not d.slot.kind.is_gradient]
    first = forward[0] if forward else verdict.mismatches[-1]
    return Blame(first.slot.owner, f"the {first.slot} is the first to differ", first)


def _local_blames(judge: Judge, verdict: Verdict) -> list[Blame]:
    if not (isinstance(judge.port, JaxSide) and verdict.baseline.side):
        return []
    try:
        forced = Forced(judge, verdict)
        found, callers = forced.differences()
    except Exception:  # the port's values may be more than the reference can take; `_first_blame` still holds
        return []
    differing = {d.slot.name for d in verdict.mismatches if d.slot.kind is Kind.LAYER}
    agreeing = {d.slot.name for d in verdict.differences if d.slot.kind is Kind.LAYER} - differing
    # A layer that agrees may be given something else, as a position code that reads only a length.
    wrong = [d for d in found if not d.ok and not (d.slot.kind is Kind.LAYER_INPUT and d.slot.name in agreeing)]
    if not any(d.slot.kind.is_gradient for d in verdict.mismatches):
        wrong = [d for d in wrong if not d.slot.kind.is_gradient]
    wrong = [d for d in wrong if d.error > _DOUBT * d.allowance] or wrong
    blames = _gathered(list(_blames(found, {d.slot for d in wrong}, callers)), forced.paths)

    def harmless(blame: Blame) -> bool:
        """Where a module around it agrees in the plain run, a layer only draws its boundary elsewhere."""
        is_forward = blame.difference.slot.kind in (Kind.LAYER, Kind.LAYER_INPUT)
        return is_forward and any(f"{blame.path}.".startswith(f"{outer}.") for outer in agreeing)

    return [blame for blame in blames if not harmless(blame)] or blames


def _gathered(blames: list[Blame], forced: set[str]) -> list[Blame]:
    """Modules that are not forced inherit each other's errors: several wrong gradients are one fault around them."""

    def home(path: str) -> str:
        return path if not path or path in forced else home(owner_of(path))

    homes = Counter(home(path) for path in {blame.path for blame in blames})
    return [
        blame._replace(path=home(blame.path))
        if blame.difference.slot.kind is Kind.GRADIENT and homes[home(blame.path)] > 1
        else blame
        for blame in blames
    ]


class Forced:
    """Runs of the reference on the port's values at the edges of every layer. They show each layer's own error."""

    def __init__(self, judge: Judge, verdict: Verdict) -> None:
        baseline = verdict.baseline
        assert baseline.side
        assert isinstance(judge.port, JaxSide)
        self._verdict, self._side = verdict, baseline.side
        self._case = dataclasses.replace(baseline.case, gradients=bool(verdict.script.cotangents))
        self._run = run = judge.port.run(self._case, verdict.precision, verdict.script, inner=True)
        self._script = baseline.script(run.selections, verdict.standard)
        self.paths = {path for path, calls in run.calls.items() if baseline.exact.calls[path] == calls} - judge.apart
        self._fixed: Fits = {}

    def pair(self, slot: Slot) -> tuple[np.ndarray, np.ndarray]:
        """One tensor of the reference's and of the port's, at the cost of a single run."""
        case = dataclasses.replace(self._case, gradients=slot.kind.is_gradient)
        forcing = Forcing(self.paths, self._run, self._fixed)
        exact = self._side.run(case, Precision.FLOAT64, self._script, forcing)
        return exact.tensors[slot], (_results(self._verdict, self._run) | forcing.actual)[slot]

    def differences(self) -> tuple[list[Difference], dict[Slot, str]]:
        """Every tensor of both sides, and for each edge the module that called the layer.

        Arguments are paired by value, since a port may take them in another order. Where a layer then differs, and
        agrees with them paired as written, it is the caller that crossed them.
        """
        found, forcing = self._compare(self._fixed)
        if crossed := _differing(found, forcing) & {slot.name for slot in forcing.uncrossed()}:
            fits = {slot: fit for slot, fit in forcing.uncrossed().items() if slot.name in crossed}
            with contextlib.suppress(Exception):  # the layer may not take them so
                mended = crossed - _differing(*self._compare(self._fixed | fits))
                self._fixed |= {slot: fit for slot, fit in fits.items() if slot.name in mended}
            found, forcing = self._compare(self._fixed)
        return found, forcing.callers

    def _compare(self, fits: Fits) -> tuple[list[Difference], Forcing]:
        side, run, standard = self._side, self._run, self._verdict.standard
        forcing = Forcing(self.paths, run, fits)
        exact = side.run(self._case, Precision.FLOAT64, self._script, forcing)
        rough = side.run(self._case, Precision.FLOAT32, exact.script(), Forcing(self.paths, run, forcing.fits))
        tolerance, actuals = Tolerance(exact.tensors, rough.tensors), _results(self._verdict, run) | forcing.actual
        found = [
            Difference(s, distance(x, actuals[s]), tolerance.allowance(s, standard), tolerance.scales[s], x, actuals[s])
            for s, x in exact.tensors.items()
            if s in actuals and tolerance.covers(s, standard)
        ]
        return found, forcing


def _differing(found: list[Difference], forcing: Forcing) -> set[str]:
    """The modules whose own code gives another value."""
    wrong = [d.slot for d in found if not d.ok and d.slot.kind in (Kind.LAYER, Kind.LAYER_INPUT)]
    return {slot.name if slot.kind is Kind.LAYER else forcing.callers[slot] for slot in wrong}


def _results(verdict: Verdict, run: Run) -> dict[Slot, np.ndarray]:
    names = pair_outputs([slot.name for slot in verdict.baseline.exact.of(Kind.OUTPUT)], list(verdict.survey.outputs))
    results = {
        Slot(Kind.OUTPUT, theirs): run.tensors[Slot(Kind.OUTPUT, ours)] for ours, theirs in (names or {}).items()
    }
    return results | verdict.run.of(Kind.STATE) | run.of(Kind.GRADIENT) | run.of(Kind.INPUT_GRADIENT)


def _blames(found: list[Difference], wrong: set[Slot], callers: dict[Slot, str]) -> Iterator[Blame]:
    """A layer answers for what it returns, and its caller for what it is given. For gradients it is the reverse."""
    previous, blamed = "", set[str]()
    for difference in found:
        slot = difference.slot
        if slot in wrong:
            path, message = _describe(slot, callers, previous)
            # A wrong value also gives wrong gradients, around it and in the weights that it uses.
            near = {path, owner_of(path)} if slot.kind is Kind.GRADIENT else {path}
            if not (slot.kind.is_gradient and (near & blamed or (not np.isfinite(difference.error) and blamed))):
                blamed.add(path)
                yield Blame(path, message, difference)
            if difference.misshapen:
                return  # nothing after it can be given the port's values
        if slot.kind is Kind.LAYER:
            previous = slot.name


def _describe(slot: Slot, callers: dict[Slot, str], previous: str) -> tuple[str, str]:
    if slot.kind is Kind.LAYER_INPUT:
        inside = previous.startswith(callers[slot]) and previous != callers[slot]
        between = f"between {previous} and" if inside else "before"
        return callers[slot], f"its own code {between} {slot.name} gives another value"
    if slot.kind is Kind.LAYER_COTANGENT:
        return callers[slot], f"its own code sends another gradient back to {slot.name}"
    if slot.kind in (Kind.LAYER_INPUT_COTANGENT, Kind.INPUT_GRADIENT):
        return slot.owner, "it sends another gradient back to its input"
    if slot.kind in (Kind.LAYER, Kind.OUTPUT):
        call = f" in call {slot.call + 1}" if slot.call else ""
        return slot.owner, f"given the same inputs, it returns another value{call}"
    return slot.owner, f"given the same inputs, the {slot} differs"
