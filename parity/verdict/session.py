"""The one loop over cases, and the only writer of a `Report`."""

import contextlib
import dataclasses
import weakref
from collections.abc import Callable, Iterable, Iterator, Sequence
from enum import Enum, auto
from typing import Any, NamedTuple

from parity.cases.depths import FULL, Check
from parity.cases.domains import short_name
from parity.cases.probes import TYING
from parity.core.case import SHAPES, Case
from parity.core.correspondence import Edge
from parity.core.errors import Refused, Unfit, WrongUse, is_ours, own_failure, summarize
from parity.core.memory import is_large, too_large_to_locate
from parity.core.numerics import FLOAT64, Precision
from parity.core.reference import Expected
from parity.core.report import Fault, LayerResult, Report, Unreached
from parity.core.runs import Kind
from parity.verdict.coverage import Coverage
from parity.verdict.halves import less_precise
from parity.verdict.judge import Judge
from parity.verdict.tally import Tally
from parity.verdict.verdicts import VALUES, Verdict


class IfRefused(Enum):
    """What it means that the reference refuses a case."""

    OUT_OF_SCOPE = auto()  # the harness made the case up, and no port has to take it
    SET_ASIDE = auto()  # it counts among the cases that could not be judged
    UNCHECKED = auto()  # the others cannot be expected to work either


class Trial(NamedTuple):
    """A case, and what to check in it."""

    case: Case
    checks: Sequence[Check] = FULL
    if_refused: IfRefused = IfRefused.SET_ASIDE
    explores: bool = False  # whether it goes beyond the probes. Then it is no shortfall if it cannot be judged.


class Diagnosis(NamedTuple):
    """How a session turns a failed verdict into faults.

    Attributes:
        locate: `(judge, verdict, final)` gives the faults.
        boundaries: `(judge, verdict)` gives the edges of layers at which the port differs only by design.
        explain: `(judge, faults)` gives the faults with their causes, and notes.
        frugal: The diagnosis that takes its place if there is too little memory for this one.
    """

    locate: Callable[[Judge, Verdict, bool], Sequence[Fault]]
    boundaries: Callable[[Judge, Verdict], Iterable[Edge]] = lambda judge, verdict: ()
    explain: Callable[[Judge, Sequence[Fault]], tuple[Sequence[Fault], Sequence[str]]] = lambda _, faults: (faults, ())
    frugal: "Diagnosis | None" = None


class Session:
    """Gathers all that one check finds. A check may run several judges in it, such as one for each config."""

    def __init__(self, diagnosis: Diagnosis) -> None:
        self.faults: Sequence[Fault] = ()
        self.unchecked: Sequence[str] = ()
        self.refusals: Sequence[tuple[Case, str]] = ()
        self.coverage = Coverage()
        self.is_over = False  # whether a fault makes all further cases pointless
        self._is_values_only = False  # whether a large port has been found to differ
        self._is_frugal = False  # whether there is too little memory to run a second case beside one that failed
        self._diagnosis, self._tally = diagnosis, Tally()
        self._notes: dict[str, None] = {}
        self._fields: dict[str, Any] = {}
        self._calibrated: weakref.WeakKeyDictionary[Judge, set[str]] = weakref.WeakKeyDictionary()

    @property
    def is_clean(self) -> bool:
        """Whether nothing so far stands in the way of a pass."""
        return not (self.faults or self.unchecked)

    def run(self, judge: Judge, trials: Iterable[Trial]) -> Sequence[Verdict]:
        """Judges each trial, and returns the verdicts on the last. A declaration's check ends at its first fault."""
        verdicts: Sequence[Verdict] = ()
        self._tally.add_modules(judge.sides.reference.visible_modules())
        with self.guard():
            for trial in () if self.is_over else trials:
                verdicts = ()  # they hold gradients, which take as much memory as the weights
                case = dataclasses.replace(trial.case, gradients=False) if self._is_values_only else trial.case
                try:
                    verdicts = self._examine(judge, judge.expect(case), trial)
                except Refused as refusal:
                    self._refuse(trial, str(refusal))
                    if trial.if_refused is IfRefused.UNCHECKED:
                        break
                if self.is_over or (self.faults and judge.sides.ends_at_first_fault):
                    break
        return verdicts

    def explain(self, judge: Judge) -> None:
        """Gives each fault its cause, where one can be proved."""
        with self.guard():
            self.faults, notes = self._diagnosis.explain(judge, self.faults)
            self.note(*notes)

    @contextlib.contextmanager
    def guard(self) -> Iterator[None]:
        """An error in the block ends it, and goes into the report. The report says whose error it is."""
        try:
            yield
        except WrongUse:
            raise
        except Unfit as error:
            self.cannot_check(str(error))
        except Refused as refusal:
            self.cannot_check(f"The check cannot go on: {refusal}.")
        except Exception as error:
            self.cannot_check(own_failure(error) if is_ours(error) else f"The check cannot go on: {summarize(error)}")

    def add_faults(self, faults: Iterable[Fault], hints: Iterable[str] = (), *, first: bool = False) -> None:
        """`hints` become notes if there is any fault."""
        self.faults = (*faults, *self.faults) if first else (*self.faults, *faults)
        self.note(*hints if self.faults else ())

    def revise_faults(self, change: Callable[[Fault], Fault]) -> None:
        self.faults = tuple(map(change, self.faults))

    def cannot_check(self, *reasons: str) -> None:
        self.unchecked = tuple(dict.fromkeys((*self.unchecked, *reasons)))

    def note(self, *notes: str) -> None:
        self._notes |= dict.fromkeys(notes)

    def count(
        self, judged: int = 0, set_aside: Iterable[tuple[str, int]] = (), layers: Iterable[LayerResult] = ()
    ) -> None:
        """Adds what a check judged by its own rules, such as whole forecasts."""
        self._tally.judged += judged
        self._tally.set_aside.update(dict(set_aside))
        self._tally.layers |= {(layer.name, layer.precision): layer for layer in layers}

    def describe(self, **fields: Any) -> None:
        """Sets fields of the report that do not bear on its status, such as `config`."""
        self._fields |= fields

    def report(self) -> Report:
        tally, clean = self._tally, not self.faults
        report = Report(
            faults=list(self.faults),
            unchecked=[*self.unchecked, *(tally.shortfalls() if self.is_clean else ())],
            notes=list(self._notes),
            not_compared=tally.not_compared(),
            idle_weights=self.coverage.idle_weights() if clean else [],
            unreached=self.coverage.unreached() if clean else [],
            judged=tally.judged,
            set_aside=tally.set_aside.copy(),
            excused=tally.excused.copy(),
            worst=dict(tally.worst),
            layers=list(tally.layers.values()),
        )
        return dataclasses.replace(report, **self._fields)

    def _examine(self, judge: Judge, expected: Expected, trial: Trial) -> Sequence[Verdict]:
        """Once there is a fault the status is settled, and further cases are only searched for other faults."""
        verdicts, half = [], judge.sides.half
        for check in (each for each in trial.checks if not half or each.numerics.precision is Precision.FLOAT64):
            final = not self.faults
            if not final and (judge.sides.ends_at_first_fault or expected.case.probe in TYING or expected.case.extreme):
                break
            verdict = judge.verdict(expected, check, final=final)
            if verdict.survey.halves and not half:
                self.add_faults([less_precise(verdict)])
                self.is_over = True
                return ()
            if verdict.results_differ and judge.sides.reference.runner and is_large(expected.case.weights):
                verdict = self._saving_memory(expected, verdict)
            if (verdict.mismatches or verdict.cancelled) and self._calibrate(judge, expected.case):
                verdict = judge.verdict(expected, check, final=final)
            verdicts.append(self._taken(judge, verdict, final))
            if half and verdict.passed and not self.faults:
                verdicts.append(self._taken(judge, judge.in_half(verdict), final))
        if self._is_values_only and self.is_clean:
            self.cannot_check(f"In {expected.case}, the port differed in one run and not in the next.")
        if verdicts and expected.case.varied == (SHAPES,) and VALUES in verdicts[0].set_aside:
            self.coverage.add_unreached(
                Unreached("input", f"the only case of its shape was set aside: {expected.case}")
            )
        if verdicts:
            self._tally.add(verdicts, judge.sides.correspondence.values.layers, counts=not trial.explores)
            self.coverage.add(verdicts, judge.sides.reference.description)
        return verdicts

    def _saving_memory(self, expected: Expected, verdict: Verdict) -> Verdict:
        """To search a large port with its gradients takes twice the memory of a pass, so only a fault in them does."""
        if verdict.script.cotangents:
            self._is_values_only = True
            self.note("The model is large, so after its first fault gradients were left out.")
        if any(found.slot.kind in (Kind.OUTPUT, Kind.STATE) for found in verdict.mismatches):
            verdict = verdict.dropping_gradients()
            expected.drop_gradients()
        frugal = self._diagnosis.frugal
        if frugal and (lack := too_large_to_locate(expected.case.weights, bool(verdict.script.cotangents))):
            self._diagnosis, self._is_frugal = frugal, True
            self.note(lack)
        return verdict

    def _taken(self, judge: Judge, verdict: Verdict, final: bool) -> Verdict:
        self.note(*verdict.notes)
        self.cannot_check(*verdict.unchecked)
        if verdict.failed:
            self._add_located(judge, verdict, final)
        return verdict

    def _add_located(self, judge: Judge, verdict: Verdict, final: bool) -> None:
        known = {path for fault in self.faults for path in (fault.path, fault.caller) if path is not None}
        faults: Sequence[Fault] = [Fault("", "the port differs, and it could not be located")] if final else []
        with self.guard():  # the fault stands, whatever goes wrong in the search for its place
            faults = self._diagnosis.locate(judge, verdict, final)
        where: dict[str, Any] = {"case": verdict.expected.case, "numerics": verdict.numerics}
        where["advice"] = _advice(verdict.expected.case)
        seen = f"{verdict.numerics}, {verdict.expected.case}"
        new = (
            dataclasses.replace(fault, seen=seen, **where)
            for fault in faults
            if known.isdisjoint({fault.path, fault.caller})
        )
        self.add_faults(new, judge.sides.hints)

    def _calibrate(self, judge: Judge, case: Case) -> bool:
        """Decides, once for each mode and on a plain case, which layers differ by design. Says if it found any."""
        modes, cases = self._calibrated.setdefault(judge, set()), judge.sides.cases
        if case.mode in modes or not cases or case.extreme or judge.sides.is_unnamed or self._is_frugal:
            return False
        modes.add(case.mode)
        try:
            expected = judge.expect(cases.like(case, "normal", 0))
        except Refused:
            return False
        verdict = judge.verdict(expected, Check(FLOAT64), final=False)
        apart = {Edge(Kind.LAYER, path) for path in verdict.cancelled}
        apart |= set(self._diagnosis.boundaries(judge, verdict) if verdict.results_differ else ())
        is_new = not apart <= judge.sides.correspondence.values.apart
        judge.set_apart(apart)
        return is_new

    def _refuse(self, trial: Trial, reason: str) -> None:
        self.refusals = (*self.refusals, (dataclasses.replace(trial.case, weights={}), reason))
        if trial.if_refused is IfRefused.UNCHECKED:
            self.cannot_check(f"In {trial.case}, {reason}")
        else:
            self._tally.add_refusal(reason, trial.case.mode, counts=trial.if_refused is IfRefused.SET_ASIDE)


def _advice(case: Case) -> str | None:
    if case.varied == (SHAPES,):
        return "If the port need not take other shapes, say so: vary_shapes=False, or only the batch: vary_shapes=[0]"
    pins = ", ".join(f'"{short_name(name)}": "fixed"' for name in case.varied[:4] + ("...",) * (len(case.varied) > 4))
    return f"If the port need not take such values, say so: domains={{{pins}}}" if pins else None


def continuing(report: Report) -> Session:
    """A session that runs no cases, for a check with rules of its own. It starts with all that `report` holds."""
    session = Session(Diagnosis(lambda judge, verdict, final: ()))
    session.add_faults(report.faults)
    session.cannot_check(*report.unchecked)
    session.note(*report.notes)
    session.count(report.judged, report.set_aside.items(), report.layers)
    kept = ("not_compared", "idle_weights", "unreached", "excused", "worst")
    session.describe(**{name: getattr(report, name) for name in kept})
    return session


def unchecked(reason: str) -> Report:
    """The report of a check that could not start."""
    return continuing(Report(unchecked=[reason])).report()
