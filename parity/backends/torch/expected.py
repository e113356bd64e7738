"""A live reference's answer to one case. It answers the judge's further questions by running again."""

import dataclasses
import math
from collections.abc import Collection, Mapping, Sequence
from typing import Any, Literal

import numpy as np

from parity.backends import generators
from parity.backends.torch.jitter import Jitter
from parity.backends.torch.runner import TorchRunner
from parity.backends.torch.undefined import ignored_in, undefined_in
from parity.cases.rounding import one_rounding_away
from parity.cases.variates import other_variates
from parity.core.case import Case
from parity.core.errors import Refused, refusing
from parity.core.flows import Flow, Held, Role, Value
from parity.core.numerics import Half, Precision, is_rounded
from parity.core.reference import Expected, Rounding, Unjudged
from parity.core.runs import Kind, Run, Script, Slot
from parity.core.tolerance import MULTIPLE, SMOOTH_REACH, distance, element_gaps, typical_gap
from parity.matching import ties
from parity.matching.shared import digest
from parity.matching.upcasts import how_held

# Opposite pairs: a kink that one run moves away from, the other moves across.
_JITTERS = [sign * seed for seed in range(1, 7) for sign in (1, -1)]
_NEARBY = 8  # cases on which the reference's own error in half precision is measured, before a port fails
_LUCKS = (generators.LOWEST, generators.HIGHEST, 3, 4, 5)


class LiveExpected(Expected):
    """Runs the case in both precisions, keeping the outputs of `layers`. Raises `Refused` if the reference raises."""

    def __init__(
        self,
        runner: TorchRunner,
        case: Case,
        layers: Collection[str],
        script: Script,
        dont_care: Any = None,
        exact: Run | None = None,
    ) -> None:
        self._runner, self._layers, self._numbers, self._dont_care = runner, layers, script.numbers, dont_care
        self._plain: Mapping[Slot, np.ndarray] = {}
        exact = exact or self._run(case, Precision.FLOAT64, dataclasses.replace(script, watch=True))
        if exact.no_gradients:
            case = dataclasses.replace(case, gradients=False)
        self.unjudged = Unjudged(self._undefined(case, exact), ignored_in(exact, case, dont_care))
        if any(self.unjudged) and exact.cotangents:  # what is not judged must not reach the gradients
            outputs = zip(exact.of(Kind.OUTPUT), exact.cotangents, strict=True)
            cotangents = [np.where(self.unjudged.where(slot), 0, cotangent) for slot, cotangent in outputs]
            exact = self._run(
                case, Precision.FLOAT64, dataclasses.replace(exact.script(), cotangents=cotangents, watch=True)
            )
        self._plain = exact.tensors
        super().__init__(case, exact, self._run(case, Precision.FLOAT32, exact.script()), self.unjudged)
        self._dependence: dict[int, bool] = {}

    def depends_on(self, number: int) -> bool:
        if number not in self._dependence:
            self._dependence[number] = self._depends_on(number)
        return self._dependence[number]

    def taking(self, offers: Sequence[np.ndarray], precision: Precision) -> Expected:
        script = ties.offering(self.exact, self.rough, offers, precision)
        if not ties.disputed(self.exact.choices, offers, script.margins):
            return self
        return self._again(dataclasses.replace(script, numbers=self._numbers)) or self

    def flow(self, which: Literal["constants", "all"], *, gradients: bool = False) -> Flow | None:
        script = dataclasses.replace(self.exact.script(), flow=which)
        run = self._try(dataclasses.replace(self.case, gradients=gradients), Precision.FLOAT64, script)
        if run:
            run.flow.outputs = {slot.name: Value(y, Role.DATA) for slot, y in run.of(Kind.OUTPUT).items()}
        return run.flow if run else None

    def sharing(self, constants: Sequence[tuple[np.ndarray, np.ndarray]]) -> Expected | None:
        self._runner.constants = shared = {size: dict(each) for size, each in self._runner.constants.items()}
        for own, other in constants:
            shared.setdefault(own.size, {})[digest(own)] = other
        return self.with_numbers(self._numbers)

    def errors_in(self, half: Half, *, nearby: bool = False) -> Mapping[Slot, float] | None:
        script, case = self.exact.script(), dataclasses.replace(self.case, gradients=False)
        errors: dict[Slot, float] = {}
        for seed in range(_NEARBY if nearby else 1):
            near = one_rounding_away(case, half, seed) if seed else case
            exact = self._try(near, Precision.FLOAT64, script) if seed else self.exact
            if exact and (run := self._try(near, half.precision, dataclasses.replace(script, half=half))):
                for slot, value in (exact.of(Kind.OUTPUT) | exact.of(Kind.STATE)).items():
                    gap = typical_gap(value, run.tensors[slot]) if slot in run.tensors else math.inf
                    errors[slot] = max(errors.get(slot, 0), gap if math.isfinite(gap) or not seed else 0)
            elif not seed:
                return None
        return errors

    def held_in(self, half: Half) -> list[Held]:
        script = dataclasses.replace(self.exact.script(), flow="all", half=half)
        native = self._try(dataclasses.replace(self.case, gradients=False), half.precision, script)
        return how_held(exact, native.flow) if native and (exact := self.flow("all")) else []

    def with_numbers(self, numbers: Mapping[float, float]) -> Expected | None:
        return self._again(dataclasses.replace(self.exact.script(), numbers=numbers))

    def disturbed(self, slot: Slot, change: np.ndarray) -> Run | None:
        script = dataclasses.replace(self.exact.script(), disturbances={slot: change})
        return self._try(dataclasses.replace(self.case, gradients=False), Precision.FLOAT64, script)

    def rounded_constants(self, held: Collection[str]) -> list[str]:
        state = self._runner.state
        return [
            key
            for key, value in (state.weights | state.unstored).items()
            if state.aliases.get(key, key) not in held and is_rounded(value) and self._feels_rounding_of(key, value)
        ]

    def rounding(self, errors: Mapping[Slot, float], offers: Sequence[np.ndarray], precision: Precision) -> Rounding:
        """Only a computed value can tie. So a value that jumps is jittered again, sparing what both sides are given."""
        script = ties.offering(self.exact, self.rough, offers, precision)
        spreads, singular, refused, lost = self._jitter(errors, script, precision, self.exact)
        jumps = {
            slot: error
            for slot, error in errors.items()
            if not slot.kind.is_gradient and (slot in singular or not self.is_smooth(slot, spreads[slot], precision))
        }
        again = self._jitter(jumps, dataclasses.replace(script, spares_given=True), precision, self.exact)
        # The least jitter takes a value out of its domain if it lies right on the edge. No rounding need do that.
        on_edge = lost
        if precision is not Precision.FLOAT64:
            on_edge = self._jitter(dict.fromkeys(lost, np.inf), script, Precision.FLOAT64, self.exact).lost
        return Rounding(
            {**spreads, **again.spreads},
            singular - jumps.keys() | again.singular,
            refused or again.refused,
            {slot: marks for slot, marks in lost.items() if slot not in on_edge},
        )

    def drift(self) -> str | None:
        tolerance, rough = self.tolerance, Precision.FLOAT32
        errors = {
            slot: error / MULTIPLE[rough]
            for slot, error in tolerance.own_errors.items()
            if slot.kind in (Kind.OUTPUT, Kind.STATE) and error > tolerance.ceiling(slot, rough)
        }
        spreads = self._jitter(errors, self.exact.script(), rough, self.rough).spreads
        for slot in (slot for slot, error in errors.items() if error > SMOOTH_REACH * spreads[slot]):
            return (
                f"The reference's float32 and float64 runs are two different functions: its {slot} differs by "
                f"{tolerance.own_errors[slot]:.2g}, and rounding explains {spreads[slot]:.2g}. Something in it depends "
                "on the dtype, or works in half precision."
            )
        return self.unsteadiness() if errors else None

    def unsteadiness(self) -> str | None:
        forward = dataclasses.replace(self.case, gradients=False)
        for precision, first in ((Precision.FLOAT64, self.exact), (Precision.FLOAT32, self.rough)):
            second = self._try(forward, precision, self.exact.script())
            if second is None or self._differ(first, second, precision):
                return (
                    "The reference gives another result when the same case is run again. It draws numbers that the "
                    "harness cannot see, or keeps state outside its modules."
                )
        return None

    def _depends_on(self, number: int) -> bool:
        draw, script = self.exact.draws[number], dataclasses.replace(self.exact.script(), margins=())
        if draw.family in generators.GLOBAL:
            scripts = [dataclasses.replace(script, luck=luck) for luck in _LUCKS]
        elif draw.replayable:
            before, after = script.variates[:number], script.variates[number + 1 :]
            scripts = [dataclasses.replace(script, variates=[*before, x, *after]) for x in other_variates(draw)]
        else:
            return True
        runs = (self._try(self.case, Precision.FLOAT64, each) for each in scripts)
        return any(run is None or self._differ(self.exact, run, Precision.FLOAT64) for run in runs)

    def _feels_rounding_of(self, key: str, value: np.ndarray) -> bool:
        """Whether the results move when the constant `key` does, by its float32 rounding."""
        moved = Jitter(1, Precision.FLOAT32).nudge(Precision.FLOAT64.cast(value))
        case = dataclasses.replace(self.case, weights={**self.case.weights, key: moved}, gradients=False)
        run = self._try(case, Precision.FLOAT64, self.exact.script())
        return run is not None and self._differ(self.exact, Run(run.of(Kind.OUTPUT)), Precision.FLOAT64)

    def _differ(self, first: Run, second: Run, precision: Precision) -> bool:
        return any(
            slot not in first.tensors
            or distance(first.tensors[slot], value) > self.tolerance.allowance(slot, precision)
            for slot, value in second.results().items()
            if slot in self.exact.tensors
        )

    def _jitter(self, errors: Mapping[Slot, float], script: Script, precision: Precision, centre: Run) -> Rounding:
        """Jitters the reference until that accounts for `errors`, or else a fixed number of times."""
        spreads, singular, refused = dict.fromkeys(errors, 0.0), set[Slot](), False
        lost: dict[Slot, np.ndarray] = {}
        case = dataclasses.replace(self.case, gradients=any(slot.kind.is_gradient for slot in errors))
        for jitter in _JITTERS if spreads else ():
            # If the reference refuses the jittered inputs, they say nothing about its rounding.
            run = self._try(case, precision, dataclasses.replace(script, jitter=jitter)) or Run()
            refused |= not run.tensors
            for slot in spreads.keys() & run.tensors.keys() & centre.tensors.keys():
                expected, jittered = centre.tensors[slot], run.tensors[slot]
                if expected.shape == jittered.shape:  # an element that turns NaN says nothing against the others
                    gaps = element_gaps(expected, jittered)
                    spreads[slot] = max(spreads[slot], float(gaps.max(initial=0, where=np.isfinite(gaps))))
                    if not slot.kind.is_gradient and (turned := np.isnan(jittered) & ~np.isnan(expected)).any():
                        lost[slot] = turned | lost.get(slot, False)
                gain = np.isfinite(jittered).sum() - np.isfinite(expected).sum()
                if gain > 0 or (gain and slot.kind.is_gradient):
                    singular.add(slot)
            del run  # its gradients take as much memory as the next run's
            if all(error <= SMOOTH_REACH * spreads[slot] for slot, error in errors.items()):
                break
        return Rounding(spreads, singular, refused, lost)

    def _again(self, script: Script) -> Expected | None:
        try:
            return LiveExpected(self._runner, self.case, self._layers, script, self._dont_care)
        except Refused:
            return None

    def _try(self, case: Case, precision: Precision, script: Script) -> Run | None:
        try:
            return self._run(case, precision, script)
        except Refused:
            return None

    def _run(self, case: Case, precision: Precision, script: Script) -> Run:
        """Elements that are not judged are given the float64 run's values, so that they set no allowance."""
        with refusing():
            run = self._runner.run(case, precision, dataclasses.replace(script, numbers=self._numbers), self._layers)
        for slot in self._plain.keys() & run.tensors.keys() if self._plain and any(self.unjudged) else ():
            run.tensors[slot] = self.unjudged.covered(slot, self._plain[slot], run.tensors[slot])
        return run

    def _undefined(self, case: Case, exact: Run) -> dict[Slot, np.ndarray]:
        def moved(seed: int) -> Run:
            script = dataclasses.replace(exact.script(), moves_masked_rows=seed)
            return self._try(dataclasses.replace(case, gradients=False), Precision.FLOAT64, script) or Run()

        return undefined_in(exact.tensors, moved) if exact.has_masked_rows else {}
