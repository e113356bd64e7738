"""Proves the cause of a fault: an edit from the catalogue after which the module where it starts is right."""

import contextlib
import dataclasses
import functools
import math
from collections.abc import Container, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from parity.cases.depths import Check
from parity.core.backend import Ability, Backend
from parity.core.case import Case
from parity.core.errors import Refused, is_ours, own_failure, summarize
from parity.core.memory import is_large
from parity.core.numerics import Precision
from parity.core.report import Fault
from parity.core.runs import Kind, owner_of
from parity.core.tolerance import Difference, distance
from parity.core.words import place
from parity.diagnosis.edits.attention import ROPE_BASE, attention_edits
from parity.diagnosis.edits.catalogue import Catalogue
from parity.diagnosis.edits.edit import Edit, Flaw, Side, applied, shown_apart
from parity.diagnosis.edits.fitting import fit
from parity.diagnosis.edits.in_port import is_stabilising, port_edits
from parity.diagnosis.forced import Forced, can_force
from parity.diagnosis.healed import Healed
from parity.diagnosis.location import locate
from parity.diagnosis.written import written_near
from parity.verdict.judge import Judge
from parity.verdict.verdicts import GRADIENTS, VALUES, Verdict

_MOST_EDITS = 3
# The runs of the reference that all the searches may take: as many as `_WORK` pays for, within these bounds.
_WORK, _FEWEST_RUNS, _MOST_RUNS = 1e9, 48, 800
_COST_OF_FLOW = 6  # a run that keeps every value takes as long as this many that do not
_RUNS_A_FAULT = 24  # enough to try what is specific to a layer, and to prove it
# An edit that fits one case by luck does not fit these as well.
_OTHER_PROBES = ("normal", "wide", "tiny")
# An edit is worth a proof if it leaves no more than this many allowances, and this share of the error.
_NEAR, _REST = 64, 1 / 8
_DRAWING = (Flaw.MODE, Flaw.DROPOUT_RATE)


class Outcome(NamedTuple):
    """A case judged again, after some edits. `error` is what is left where the fault was, as a share of the scale."""

    faults: list[Fault]
    error: float
    judge: Judge
    verdict: Verdict


def explain(judge: Judge, faults: Sequence[Fault]) -> tuple[list[Fault], list[str]]:
    """`faults`, each with its cause if that has a proof, and notes. The work has one bound on any machine."""
    explained, notes = list(faults), list[str]()
    located = [
        number for number, fault in enumerate(faults) if fault.case and fault.numerics and not fault.numerics.half
    ]
    if located and not can_force(judge):
        lack = (
            "the reference is recorded"
            if judge.sides.reference.runner is None
            else f"the port cannot {Ability.INNER_VALUES}"
        )
        return explained, [f"A fault is placed at the first tensor that differs, and has no cause, because {lack}."]
    spent = 0.0  # as a share of all the runs
    for done, number in enumerate(located):
        fault = faults[number]
        if spent >= 1:
            return explained, [*notes, f"The search for causes used up its runs before {place(fault.path)}."]
        try:
            search = _Search(
                fault,
                judge,
                {path for known in faults for path in (known.path, *known.layers)},
                (1 - spent) / (len(located) - done),
            )
            explained[number] = dataclasses.replace(fault, cause=search.cause())
            if fault.site and search.number:  # it may be written on another line than the one that uses it
                explained[number] = explained[number].at(written_near(fault.site, search.number))
            spent += search.spent
        except Exception as error:  # the fault stands, and has to be reported
            why = own_failure(error) if is_ours(error) else summarize(error)
            notes.append(f"The search for a cause in {place(fault.path)} stopped. {why}")
    return explained, notes


class _Search:
    """Looks for the cause of `fault`, with `share` of the runs. No edit may add a fault to the `known` ones."""

    def __init__(self, fault: Fault, judge: Judge, known: set[str], share: float) -> None:
        assert fault.case
        assert fault.numerics
        self._fault, self._case, self._known = fault, fault.case, known
        self._check = Check(dataclasses.replace(fault.numerics, standard=fault.numerics.precision))
        self.number: float | None = None  # the port's, if the cause is a number
        self._precision = fault.numerics.precision
        self._judge, self._runner = judge, judge.sides.reference.runner
        self._catalogue = Catalogue(self._runner, fault.case)
        self._all_runs = float(np.clip(_WORK / self._catalogue.work, _FEWEST_RUNS, _MOST_RUNS))
        self._all_runs /= _COST_OF_FLOW if judge.sides.is_unnamed else 1
        self._runs, self._most_runs = 1, max(share * self._all_runs, _RUNS_A_FAULT)

    @property
    def spent(self) -> float:
        return self._runs / self._all_runs

    def cause(self) -> str | None:
        start = self._outcome([], self._case) if self._precision is Precision.FLOAT64 else None
        self._known |= {fault.path for fault in start.faults} if start else set()
        return (start and self._mend([], start)) or self._stabilise()

    def _mend(self, made: list[Edit], outcome: Outcome) -> str | None:
        """An edit that mends one tensor of the module and leaves another wrong is kept, and the search goes on."""
        for edit in self._promising(made, outcome):
            edits = [*made, edit]
            after = None  # it holds gradients, which take as much memory as the weights
            after = self._outcome(edits, self._case)
            if not after or not all(map(self._is_known, after.faults)):
                continue
            if not (left := self._left(after)):
                error, after = after.error, None
                if self._holds_elsewhere(edits):
                    self.number = _number_in(edits)
                    return _claim(edits, error)
                continue
            is_progress = left.difference and len(edits) < _MOST_EDITS and _sign(left) != _sign(self._left(outcome))
            if is_progress and (cause := self._mend(edits, after)):
                return cause
        return None

    def _promising(self, made: list[Edit], outcome: Outcome) -> Iterator[Edit]:
        """The edits that mend the tensor which shows the fault, and those to draws, which only a proof can try."""
        if not (fault := self._left(outcome)):
            return
        found = fault.difference

        @functools.cache
        def local() -> Forced | Healed:
            forced = _local(outcome.judge, outcome.verdict)
            if found and found.slot.kind is Kind.LAYER_INPUT:
                with contextlib.suppress(Refused):
                    forced.differences()  # which settles how arguments are paired
            return forced

        def residual(edit: Edit) -> np.ndarray | None:
            assert found
            self._runs += 1
            forced = local()
            try:
                with applied(self._runner, [*made, edit]):
                    pair = forced.pair(found.slot)
            except Refused:  # the edit does not fit this module
                return None
            return np.nan_to_num(pair[0]) - np.nan_to_num(pair[1]) if pair and np.isfinite(distance(*pair)) else None

        tried = {(edit.what, edit.modules) for edit in made}
        for edit in self._candidates(fault, local().paths, outcome):
            if (edit.what, edit.modules) in tried:
                continue
            if self._runs >= self._most_runs:
                return
            if edit.flaw is Flaw.DROPOUT_RATE:
                yield from _with_rates_of_port(edit, outcome.verdict)
            elif not found:
                yield from [edit] if edit.flaw in _DRAWING else []
            elif found.slot.kind.is_gradient == (edit.flaw is Flaw.GRADIENT):
                fitted, rest = fit(edit, found, residual)
                if rest <= min(_NEAR * found.allowance, _REST * found.error):
                    if is_large(self._case.weights):  # it holds both sides' weights, and the proof draws others
                        local.cache_clear()
                    yield fitted

    def _candidates(self, fault: Fault, compared: Container[str], outcome: Outcome) -> list[Edit]:
        """The edits in the fault's module. Without names that is less sure, so those in the module around it follow."""
        wanted = [fault.path, *([owner_of(fault.path)] if fault.path and self._judge.sides.is_unnamed else [])]
        edits = [(edit, self._catalogue.places(edit, compared)) for edit in self._catalogue.edits()]
        near = [edit for path in wanted for edit, places in edits if path in places]
        line = fault.reference_source + ":"
        near.sort(key=lambda edit: not (self._judge.sides.is_unnamed and edit.source.startswith(line)))
        numbers = outcome.verdict.survey.numbers
        return list(dict.fromkeys([*attention_edits(self._runner, self._case, fault.path, numbers), *near]))

    def _stabilise(self) -> str | None:
        """Rounding cannot be copied into the reference, so here the port is edited, and compiled again."""
        port, found = self._judge.sides.port, self._fault.difference
        if not found or Ability.EDITS not in port.abilities:
            return None
        if self._precision is Precision.FLOAT64 and not found.error < _NEAR**2 * found.allowance:
            return None
        parts = {path: part for path, part in port.parts().items() if path == self._fault.path}
        for edit in filter(is_stabilising, port_edits(parts, self._runner.module)):
            after = self._outcome([], self._case, port.edited(self._fault.path, edit.make))
            if after and not self._left(after):
                return _claim([edit], after.error)
        return None

    def _holds_elsewhere(self, edits: list[Edit]) -> bool:
        cases = self._judge.sides.cases
        assert cases
        others = (cases.like(self._case, probe, self._case.seed + n) for n, probe in enumerate(_OTHER_PROBES, 1))
        return not any(self._is_left(edits, case) for case in others)

    def _is_left(self, edits: list[Edit], case: Case) -> bool:
        return bool((outcome := self._outcome(edits, case)) and self._left(outcome))

    def _outcome(self, edits: list[Edit], case: Case, port: Backend | None = None) -> Outcome | None:
        """`None` unless the case can be judged where the fault is."""
        self._runs += 4
        judge, found = self._judge.fork(port=port or self._judge.sides.port), self._fault.difference
        in_gradient = bool(found and found.slot.kind.is_gradient)
        with applied(self._runner, edits):
            try:
                expected = judge.expect(case)
            except Refused:
                return None
            verdict = judge.verdict(expected, self._check, final=False)
            if verdict.mismatches and all(d.error < _NEAR**2 * d.allowance for d in verdict.mismatches):
                verdict = judge.verdict(expected, self._check)  # it may be rounding
            if verdict.raised or verdict.unchecked or {VALUES, in_gradient and GRADIENTS} & verdict.set_aside.keys():
                return None
            faults, differences = locate(judge, verdict), list(verdict.differences)
            if verdict.mismatches and not any(map(self._is_it, faults)):
                differences = self._own_differences(judge, verdict)
                if not differences:
                    return None
        return Outcome(faults, _share(differences, in_gradient), judge, verdict)

    def _own_differences(self, judge: Judge, verdict: Verdict) -> list[Difference]:
        """With another fault elsewhere, the module is judged on the port's values. Empty, unless they all agree."""
        try:
            forced = _local(judge, verdict)
            found, _ = forced.differences()
        except Refused:  # the other fault gives values that the reference cannot take
            return []
        path, before = self._fault.path, self._fault.difference
        if before and any(d.slot == before.slot for d in found):
            own = [d for d in found if d.slot == before.slot]
        else:
            home = self._catalogue.homes(path, forced.paths)[-1]
            own = [d for d in found if d.slot.owner == home and d.slot.kind in (Kind.LAYER, Kind.OUTPUT)]
        return own if all(d.ok for d in own) else []

    def _left(self, outcome: Outcome) -> Fault | None:
        return next((fault for fault in outcome.faults if self._is_it(fault)), None)

    def _is_known(self, fault: Fault) -> bool:
        """With the fault mended in one layer, it may come to light in the next."""
        return fault.path in self._known or bool(fault.source and fault.source == self._fault.source)

    def _is_it(self, fault: Fault) -> bool:
        is_same_draw = not self._fault.difference and fault.source and fault.source == self._fault.source
        return fault.path == self._fault.path or bool(is_same_draw)


def _local(judge: Judge, verdict: Verdict) -> Forced | Healed:
    """What shows a fault apart from the others."""
    return Healed(judge, verdict) if judge.sides.is_unnamed else Forced(judge, verdict)


def _with_rates_of_port(edit: Edit, verdict: Verdict) -> Iterator[Edit]:
    """A small change of a rate changes no mask, so a rate cannot be fitted. The port's own draws tell it."""
    rates = {round(1 - draw.rate, 6) for draw in verdict.survey.draws if draw.rate is not None} - {edit.was}
    return (dataclasses.replace(edit, now=rate) for rate in sorted(rates))


def _number_in(edits: Sequence[Edit]) -> float | None:
    """A whole number such as 2 is written in too many places to be found."""
    is_number = isinstance(edits[0].now, float) or edits[0].what == ROPE_BASE
    number = float(edits[0].now) if len(edits) == 1 and is_number else 0
    return None if abs(number) < 100 and math.isclose(number, round(number), rel_tol=1e-4) else number


def _sign(fault: Fault | None) -> object:
    return fault and (fault.difference.slot if fault.difference else fault.message)


def _share(differences: Sequence[Difference], in_gradient: bool) -> float:
    alike = [d for d in differences if d.slot.kind.is_gradient == in_gradient]
    return max((d.error for d in alike), default=0) / (max((d.scale for d in alike), default=0) or 1)


def _claim(edits: Sequence[Edit], error: float) -> str:
    first, agree = edits[0], f"they agree to {error:.0e}" if error else "they agree exactly"
    if first.side is Side.PORT:
        return f"the port's variance is unstable, as a one-pass variance is; compute it in {first.now}. Then {agree}"
    shown = [shown_apart(edit.now, edit.was) for edit in edits]
    claims = [
        f"{edit.what} is {now} in the port and {was} in the reference" + (f" ({edit.source})" if edit.source else "")
        for edit, (now, was) in zip(edits, shown, strict=True)
    ]
    targets = [was for _, was in shown if not was.startswith("as ")]
    change = f"make it {targets[0]} in the port" if len(edits) == len(targets) == 1 else "undo that in the port"
    return f"{', and '.join(claims)}; {change}. With the same on both sides {agree}"
