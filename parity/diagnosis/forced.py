"""Runs the reference on the port's values at the edges of every layer, which shows each layer's own error."""

import dataclasses
import itertools
from collections import defaultdict
from collections.abc import Iterator, Mapping
from typing import NamedTuple

import numpy as np

from parity.backends.torch.arguments import FORMS, Swap
from parity.backends.torch.forcing import Call, Forcing, Orders
from parity.backends.torch.undefined import undefined_in
from parity.core.backend import Ability
from parity.core.correspondence import Edge, Fit
from parity.core.errors import Refused, refusing
from parity.core.layouts import layouts
from parity.core.numerics import Precision
from parity.core.reference import Unjudged
from parity.core.runs import Kind, Run, Script, Slot
from parity.core.tolerance import Difference, Tolerance, distance
from parity.matching.ties import offering
from parity.matching.values import renumbered
from parity.verdict.judge import Judge
from parity.verdict.verdicts import Verdict

# A local error rests on a single float32 run. Within this factor of its allowance it may be that run's luck.
DOUBT = 8
_MOST_TRIALS = 120  # runs of the reference, to find out how the two sides' arguments and layouts correspond
_MOST_LAYOUTS = 24


class Passed(NamedTuple):
    """`caller` gives the layer at `path` another `argument` in the port, which is all that makes `effect` differ."""

    caller: str
    path: str
    argument: str
    effect: Difference


def can_force(judge: Judge) -> bool:
    return Ability.INNER_VALUES in judge.sides.port.abilities and judge.sides.reference.runner is not None


class Forced:
    """The forced runs of one case. A method raises `Refused` if the reference cannot take the port's values."""

    def __init__(self, judge: Judge, verdict: Verdict) -> None:
        expected, sides = verdict.expected, judge.sides
        self._verdict, self._runner = verdict, sides.reference.runner
        self._case = dataclasses.replace(expected.case, gradients=bool(verdict.script.cotangents))
        run = sides.port.run(self._case, verdict.numerics, dataclasses.replace(verdict.script, inner=True))
        self.port = renumbered(run, verdict.orders)
        script = offering(expected.exact, expected.rough, run.selections, verdict.numerics.standard)
        self._script = dataclasses.replace(script, numbers=verdict.script.numbers)
        self.paths = {path for path, calls in run.calls.items() if expected.exact.calls[path] == calls}
        self.orders = Orders().freeing(sides.correspondence.values.apart)
        self.passed: list[Passed] = []
        self._allowances: dict[Slot, float] = {}
        self._unjudged = Unjudged({}, {})
        self._trials = 0

    def pair(self, slot: Slot) -> tuple[np.ndarray, np.ndarray] | None:
        """One tensor of the reference's and of the port's, at the cost of a single run. Arguments are not swapped."""
        run, forcing = self._run(dataclasses.replace(self.orders, swaps=()), slot.kind.is_gradient)
        actuals = self._actuals(run, forcing)
        return (run.tensors[slot], actuals[slot]) if slot in run.tensors and slot in actuals else None

    def differences(self) -> tuple[list[Difference], Forcing]:
        """Every tensor of both sides, once it is settled how their arguments and layouts correspond."""
        found, forcing = self._compare(self.orders)
        before = self.orders
        self._uncross(found, forcing)
        self._settle(*self.look(self.orders) if self.orders is not before else (_values(found), forcing))
        return (found, forcing) if self.orders is before else self._compare(self.orders)

    def look(self, orders: Orders) -> tuple[dict[Slot, Difference], Forcing]:
        """The values alone, from a single run, with the allowances that `differences` found."""
        run, forcing = self._run(orders, gradients=False)
        actuals = self._actuals(run, forcing)
        found = {
            slot: Difference(slot, distance(x, actuals[slot]), self._allowances[slot], 0, x, actuals[slot])
            for slot, x in run.tensors.items()
            if slot in actuals and slot in self._allowances
        }
        return found, forcing

    def wrong(self, found: Mapping[Slot, Difference], orders: Orders) -> list[Slot]:
        """Those that are plainly wrong, at the edges that are forced."""
        return [
            s for s, d in found.items() if d.error > DOUBT * d.allowance and Edge(s.kind, s.name) not in orders.free
        ]

    def _uncross(self, found: list[Difference], forcing: Forcing) -> None:
        """Arguments are paired by value, since a port may take them in another order.

        Where a layer then differs, and agrees with them paired as written, it is the caller that crossed them.
        """
        if crossed := _differing(found, forcing) & {slot.name for slot in forcing.uncrossed()}:
            fits = {slot: fit for slot, fit in forcing.uncrossed().items() if slot.name in crossed}
            if trial := self._try(dataclasses.replace(self.orders, fits=fits)):
                mended = crossed - _differing(list(trial[0].values()), trial[1])
                self.orders = dataclasses.replace(self.orders, fits={s: f for s, f in fits.items() if s.name in mended})

    def _settle(self, found: dict[Slot, Difference], forcing: Forcing) -> None:
        """Tries other layouts and arguments for each wrong tensor, and keeps those that mend some and spoil none."""
        tried: set[object] = set()
        for slot in self.wrong(found, self.orders):
            for name, orders in self._alternatives(slot, found, forcing):
                wrong = self.wrong(found, self.orders)
                if name in tried or slot not in wrong or not (trial := self._try(orders)):
                    continue
                tried.add(name)
                mended = [s for s in wrong if s in trial[0] and s not in self.wrong(trial[0], orders)]
                if mended and set(self.wrong(trial[0], orders)) < set(wrong):
                    if isinstance(name, Swap):
                        caller = forcing.within[slot][: [path for path, _ in forcing.within[slot]].index(name.path)]
                        self.passed.append(
                            Passed(caller[-1][0] if caller else "", name.path, name.name, found[mended[0]])
                        )
                    self.orders, (found, forcing) = orders, trial
                    break

    def _alternatives(
        self, slot: Slot, found: Mapping[Slot, Difference], forcing: Forcing
    ) -> Iterator[tuple[object, Orders]]:
        """Other ways to force, each with a name. A wrong value fits no layout, so only what follows can tell."""
        for call in forcing.within.get(slot, ()):
            for swap in self._swaps(call, forcing):
                yield swap, dataclasses.replace(self.orders, swaps=[*self.orders.swaps, swap])
        if (fit := forcing.fits.get(slot)) and self.wrong(found, self.orders)[-1:] != [slot]:
            alike = [s for s, f in forcing.fits.items() if f == fit and s._replace(call=0) == slot._replace(call=0)]
            for layout in layouts(fit.layout.source, fit.layout.target)[:_MOST_LAYOUTS]:
                fits = dict.fromkeys(alike, Fit(fit.leaf, layout))
                if layout != fit.layout:
                    yield (alike[0], layout), dataclasses.replace(self.orders, fits={**self.orders.fits, **fits})

    def _swaps(self, call: Call, forcing: Forcing) -> Iterator[Swap]:
        theirs, ours = unlike_arguments(forcing, call)
        for name, source in sorted(itertools.product(theirs, ours), key=lambda pair: pair[0] != pair[1]):
            is_mask = np.isin(ours[source], (0, 1)).all() and ours[source].ndim
            forms = list(FORMS)[: 1 if not is_mask else 4 if theirs[name].dtype.kind == "f" else 2]
            if bool(theirs[name].ndim) == bool(ours[source].ndim):
                yield from (Swap(call[0], name, source, form) for form in forms)
        yield from (Swap(call[0], name, None) for name in theirs if name not in ours)
        yield from (Swap(call[0], name, name) for name in ours if isinstance(name, str) and name not in theirs)

    def _try(self, orders: Orders) -> tuple[dict[Slot, Difference], Forcing] | None:
        self._trials += 1
        try:
            return self.look(orders) if self._trials <= _MOST_TRIALS else None
        except Refused:  # the layer does not take its arguments so
            return None

    def _compare(self, orders: Orders) -> tuple[list[Difference], Forcing]:
        try:
            exact, forcing = self._run(orders, self._case.gradients)
            if forcing.recomputed:
                raise Refused("a checkpoint cannot repeat a forced run")
        except Refused:
            if not self._case.gradients:
                raise
            self._case = dataclasses.replace(self._case, gradients=False)
            return self._compare(orders)
        repeat = dataclasses.replace(exact.script(), numbers=self._script.numbers)
        self._unjudged = Unjudged({}, {})
        if exact.has_masked_rows or self._verdict.expected.unjudged.ignored:
            self._unjudged = self._find_unjudged(exact, dataclasses.replace(orders, fits=forcing.fits))
        rough, _ = self._run(dataclasses.replace(orders, fits=forcing.fits), self._case.gradients, repeat)
        rough.tensors |= {
            s: self._unjudged.covered(s, x, rough.tensors[s]) for s, x in exact.tensors.items() if s in rough.tensors
        }
        tolerance, actuals = Tolerance(exact.tensors, rough.tensors, self._case.weights), self._actuals(exact, forcing)
        standard = self._verdict.numerics.standard
        taken = defaultdict[tuple[str, int], float](float)  # no layer is blamed for less than the rounding of its input
        for slot in exact.of(Kind.LAYER_INPUT):
            taken[slot.name, slot.call] = max(taken[slot.name, slot.call], tolerance.scales[slot])

        def allowed(slot: Slot) -> float:
            least = standard.epsilon * taken[slot.name, slot.call] if slot.kind is Kind.LAYER else 0
            return max(tolerance.uncapped(slot, standard), least)

        found = [
            Difference(s, distance(x, actuals[s]), allowed(s), tolerance.scales[s], x, actuals[s])
            for s, x in exact.tensors.items()
            if s in actuals and tolerance.covers(s, standard)
        ]
        self._allowances = {d.slot: d.allowance for d in found}
        return found, forcing

    def _find_unjudged(self, exact: Run, orders: Orders) -> Unjudged:
        def moved(seed: int) -> Run:
            script, forcing = (
                dataclasses.replace(self._script, moves_masked_rows=seed),
                Forcing(self.paths, self.port, orders),
            )
            with refusing():
                return self._runner.run(
                    dataclasses.replace(self._case, gradients=False), Precision.FLOAT64, script, capture=forcing
                )

        marks = {mark.shape: mark for mark in self._verdict.expected.unjudged.ignored.values()}
        ignored = {s: marks[x.shape] for s, x in exact.tensors.items() if x.shape in marks and not s.kind.is_gradient}
        return Unjudged(undefined_in(exact.tensors, moved) if exact.has_masked_rows else {}, ignored)

    def _run(self, orders: Orders, gradients: bool, repeat: Script | None = None) -> tuple[Run, Forcing]:
        """A float64 run, or else a float32 one that repeats it."""
        forcing, case = Forcing(self.paths, self.port, orders), dataclasses.replace(self._case, gradients=gradients)
        precision = Precision.FLOAT32 if repeat else Precision.FLOAT64
        with refusing():
            return self._runner.run(case, precision, repeat or self._script, capture=forcing), forcing

    def _actuals(self, reference: Run, forcing: Forcing) -> dict[Slot, np.ndarray]:
        run, outputs = self.port, self._verdict.outputs
        results = {Slot(Kind.OUTPUT, theirs): run.tensors[Slot(Kind.OUTPUT, ours)] for ours, theirs in outputs.items()}
        state = {d.slot: d.actual for d in self._verdict.differences if d.slot.kind is Kind.STATE}
        actuals = results | state | run.of(Kind.GRADIENT) | run.of(Kind.INPUT_GRADIENT) | forcing.actual
        finite = any(not np.isfinite(d.error) for d in self._verdict.mismatches)  # then a NaN's start is what is sought
        wanted = reference.tensors
        return {s: self._unjudged.covered(s, wanted[s], x, finite=finite) for s, x in actuals.items() if s in wanted}


def unlike_arguments(forcing: Forcing, call: Call) -> tuple[dict[str, np.ndarray], dict[int | str, np.ndarray]]:
    """The arguments of a call, in the reference and in the port, that were neither forced nor equal on both sides."""
    both = forcing.arguments.get(call) or ({}, {})
    theirs, ours = dict(both[0]), dict(both[1])
    shared = theirs.keys() & ours.keys()
    for name, source in itertools.product(list(theirs), list(ours)):
        may_pair = name in theirs and source in ours and (name == source or shared.isdisjoint({name, source}))
        if may_pair and _equal(theirs[name], ours[source]):
            del theirs[name], ours[source]
    return theirs, ours


def _equal(theirs: np.ndarray, ours: np.ndarray) -> bool:
    """Up to the order of the axes, and to copies along an axis."""
    forms = [(theirs, layout.apply(ours)) for layout in layouts(ours.shape, theirs.shape)[:_MOST_LAYOUTS]]
    if all(1 in (a, b) or a == b for a, b in zip(theirs.shape[::-1], ours.shape[::-1], strict=False)):
        forms.append((theirs, ours))
    rounding = 4 * max((np.finfo(x.dtype).eps for x in (theirs, ours) if x.dtype.kind == "f"), default=0)
    return any(np.allclose(a, b, rtol=rounding, atol=0, equal_nan=True) for a, b in forms)


def _values(found: list[Difference]) -> dict[Slot, Difference]:
    return {d.slot: d for d in found if not d.slot.kind.is_gradient}


def _differing(found: list[Difference], forcing: Forcing) -> set[str]:
    """The modules whose own code gives another value."""
    wrong = [d.slot for d in found if not d.ok and d.slot.kind in (Kind.LAYER, Kind.LAYER_INPUT)]
    return {slot.name if slot.kind is Kind.LAYER else forcing.callers[slot] for slot in wrong}
