"""Gives the verdict on one case: measures it, and hears the excuses."""

import dataclasses
import functools
from collections.abc import Hashable, Iterable, Iterator, Sequence
from typing import Any

from parity.cases.depths import Check
from parity.cases.probes import is_plain
from parity.cases.rounding import Rounding
from parity.core.case import SHAPES, Case
from parity.core.correspondence import Edge
from parity.core.memory import Remade, is_large
from parity.core.numerics import Numerics, Precision
from parity.core.reference import Expected
from parity.core.runs import Script
from parity.core.words import WIDENED
from parity.matching.draws import Bindings
from parity.verdict.excuses.excuse import Excuse, Hearing
from parity.verdict.excuses.order import EXCUSES, QUICK
from parity.verdict.halves import in_half, missing_upcasts
from parity.verdict.measuring import measure
from parity.verdict.readings import best_reading, may_be_misread
from parity.verdict.sides import Sides
from parity.verdict.verdicts import Verdict, other_samplers

_PLAIN = Script()


class Judge:
    """Judges the cases of one comparison.

    A verdict depends on earlier cases only through the value map in `sides`, which holds what is chosen once. A layer's
    fit is only ever narrowed. A draw's reading is changed only to one under which the earlier cases pass too.
    """

    def __init__(self, sides: Sides) -> None:
        self.sides = sides
        self._witnesses: list[tuple[Case, Numerics]] = []  # the cases with draws that have passed
        self._searched: set[Hashable] = set()  # the draws for which no reading helps on a plain case
        self._searches = True
        self._typed: set[str] = set()  # the modes in which the types of the two sides' values have been compared
        self._rounding = Rounding(
            sides.storage, sides.reference.description, sides.correspondence.weights.held, sides.half
        )

    def fork(self, **changes: Any) -> "Judge":
        """A judge that starts from what this one has chosen, for other `Sides` fields. This one stays as it is."""
        return Judge(dataclasses.replace(self.sides, **changes))

    def expect(self, case: Case) -> Expected:
        """Raises `Refused` if the reference does not take the case."""
        if self.sides.reference.runner and (self.sides.storage or self.sides.half):
            case = self._rounding.of(case)
        return self.sides.reference.expect(case, self.sides.correspondence.values.layers)

    def in_half(self, exact: Verdict) -> Verdict:
        """The half-precision verdict on a case that passed in float64. Types are compared once in each mode."""
        assert self.sides.half
        verdict, case = in_half(self.sides, exact, self.sides.half), exact.expected.case
        if case.mode in self._typed or not is_plain(case) or case.varied == (SHAPES,) or verdict.failed:
            return verdict
        self._typed.add(case.mode)
        return verdict.but(plain_faults=tuple(missing_upcasts(self.sides, verdict)))

    def set_apart(self, edges: Iterable[Edge]) -> None:
        self._choose(apart=self.sides.correspondence.values.apart.union(edges))

    def verdict(self, expected: Expected, check: Check, *, final: bool = True) -> Verdict:
        """A verdict that is not `final` may hold mismatches that rounding accounts for. It costs far less."""
        asked = expected if check.gradients else expected.without_gradients()
        verdict = self._judge(asked, check.numerics, _PLAIN, EXCUSES, final)
        verdict = verdict.but(doubts=(*verdict.doubts, *self._doubts(verdict, final))).noting(*self._notes(verdict))
        if verdict.passed:
            chosen = self.sides.correspondence.values
            is_telling = is_plain(expected.case)  # in another case, two calls of a layer may give the same value
            self._choose(
                fits={**chosen.fits, **verdict.fits}, orders={**chosen.orders, **(verdict.orders if is_telling else {})}
            )
            is_kept = verdict.bindings and self._is_cheap(expected.case)
            if is_kept and not (self._witnesses and self._witnesses[-1][0] is expected.case):
                self._witnesses.append((expected.case, verdict.numerics))
        return verdict

    def _is_cheap(self, case: Case) -> bool:
        """Whether to keep it costs little memory. Large weights that a training step gave cannot be made again."""
        weights = case.weights
        return (
            isinstance(weights, Remade) or weights is self.sides.reference.description.weights or not is_large(weights)
        )

    def _judge(
        self, expected: Expected, numerics: Numerics, script: Script, excuses: Sequence[Excuse], final: bool
    ) -> Verdict:
        def attempt(bindings: Bindings | None) -> Verdict:
            return self._hear(measure(self.sides, expected, numerics, script, bindings), QUICK, 0, final)

        verdict = attempt(None)
        search = verdict.pairing, numerics.standard
        is_settled = self.sides.is_unnamed and verdict.faults  # no reading mends that, and no layer is to be cleared
        if self._searches and not is_settled and may_be_misread(verdict) and search not in self._searched:
            first, verdict = verdict, best_reading(verdict, attempt, functools.partial(self._holds, verdict))
            if verdict is not first:
                self._choose(readings=self._readings(verdict, verdict.bindings))
            if may_be_misread(verdict) and verdict.results_differ and is_plain(expected.case):
                self._searched.add(search)
        return self._hear(verdict, excuses, len(QUICK), final)

    def _hear(self, verdict: Verdict, excuses: Sequence[Excuse], start: int, final: bool) -> Verdict:
        for number in range(start, len(excuses)):
            again = functools.partial(self._judge, excuses=excuses[:number], final=final)
            verdict, forgave = excuses[number].hear(verdict, Hearing(self.sides, final, again))
            verdict = verdict.but(excuses=(*verdict.excuses, excuses[number].name)) if forgave else verdict
        return verdict

    def _holds(self, verdict: Verdict, bindings: Bindings) -> bool:
        """Whether the cases that have passed still do, if the draws of `verdict` are read by `bindings`."""
        other = self.fork()
        other._choose(readings=self._readings(verdict, bindings))
        other._searches = False
        return not any(
            other.verdict(other.expect(case), Check(numerics, gradients=False)).failed
            for case, numerics in self._witnesses
        )

    def _readings(self, verdict: Verdict, bindings: Bindings) -> dict[Hashable, Any]:
        return verdict.pairing.remember(self.sides.correspondence.values.readings, bindings)

    def _choose(self, **changes: Any) -> None:
        correspondence = self.sides.correspondence
        values = dataclasses.replace(correspondence.values, **changes)
        self.sides = dataclasses.replace(self.sides, correspondence=dataclasses.replace(correspondence, values=values))

    def _doubts(self, verdict: Verdict, final: bool) -> Iterator[str]:
        """What keeps the case from being a pass, or from being a mismatch."""
        expected = verdict.expected
        if verdict.mismatches:
            yield from (other_samplers(*pair) for pair in verdict.pairing.translated()[:1])
        elif final and verdict.passed:
            may_drift = is_plain(expected.case) and verdict.numerics.precision is Precision.FLOAT64
            yield from filter(None, [may_drift and expected.drift()])
            if verdict.run.no_gradients and self.sides.strictness.declared:
                yield f"{verdict.run.no_gradients}. If it is only for inference, say so with `gradients=False`."

    def _notes(self, verdict: Verdict) -> Iterator[str]:
        survey, exact = verdict.survey, verdict.expected.exact
        yield from exact.notes
        if why := exact.no_gradients or verdict.run.no_gradients:
            yield f"{why}. The port was checked on values only."
        elif verdict.script.cotangents and self.sides.reference.description.all_frozen:
            yield "The reference has nothing to train, so the port was checked on values, and on its inputs' gradients."
        yield from self.sides.correspondence.weights.notes() if verdict.script.cotangents else ()
        if survey.untraceable:
            yield f"The port cannot be traced, so it ran without jit: {survey.untraceable}"
        if survey.casts and not survey.stays_narrow and not survey.halves and self.sides.strictness.allows_float32:
            yield f"The port casts to float32 in {', '.join(survey.casts)}. {WIDENED}"
