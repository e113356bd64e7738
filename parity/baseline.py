"""The reference's answer to one case, and how sure it is of that answer."""

import copy
import dataclasses
import math
from collections.abc import Collection, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from parity import ties
from parity.nests import input_arrays
from parity.runs import Case, Kind, Precision, Run, Script, Slot, is_rounded
from parity.tolerance import Difference, Tolerance, distance, scale_of
from parity.torch_side.operations import Jitter
from parity.torch_side.randomness import new_variate
from parity.torch_side.runner import TorchSide

# Opposite pairs: a kink that one run moves away from, the other moves across.
_JITTERS = [sign * seed for seed in range(1, 7) for sign in (1, -1)]
# How far beyond the farthest jittered run a port may be, where the reference is smooth and where it jumps.
_SMOOTH_REACH, _JUMP_REACH = 2, 8


class Rounding(NamedTuple):
    """How far jitter moves each tensor of the reference's, and the tensors that it turns finite."""

    spreads: Mapping[Slot, float]
    singular: set[Slot]


class Baseline:
    """`exact` is the reference's float64 run and `rough` its float32 one. A recording has no `side` to ask again."""

    def __init__(self, case: Case, exact: Run, rough: Run, side: TorchSide | None = None) -> None:
        self.case, self.exact, self.rough, self.side = case, exact, rough, side
        self.tolerance = Tolerance(exact.tensors, rough.tensors)

    @classmethod
    def measure(cls, side: TorchSide, case: Case, script: Script | None = None) -> "Baseline":
        exact = side.run(case, Precision.FLOAT64, script or Script())
        return cls(case, exact, side.run(case, Precision.FLOAT32, exact.script()), side)

    def forward(self) -> "Baseline":
        """The same case, without asking the port for gradients."""
        forward = copy.copy(self)
        forward.case = dataclasses.replace(self.case, gradients=False)
        forward.exact = dataclasses.replace(self.exact, cotangents=[])
        return forward

    def script(self, offers: Sequence[np.ndarray], precision: Precision) -> Script:
        """Repeats the draws, and takes the port's selections where they are within rounding of the reference's."""
        margins = ties.margins(self.exact, self.rough, precision)
        return dataclasses.replace(self.exact.script(), offers=offers, margins=margins)

    def yielding(self, offers: Sequence[np.ndarray], precision: Precision) -> "Baseline":
        """The baseline in which ties are broken as the port broke them."""
        script = self.script(offers, precision)
        if not (self.side and ties.disputed(self.exact.choices, offers, script.margins)):
            return self
        return Baseline.measure(self.side, self.case, script)

    def imposing(
        self, script: Script, offers: Sequence[np.ndarray], precision: Precision, backwards: bool
    ) -> Script | None:
        """A recording cannot yield. It gives the script in which the port does, if `script` is not that already."""
        return None

    def depends_on(self, number: int) -> bool:
        """Whether the results can change with the reference's draw of this number."""
        draw, script = self.exact.draws[number], dataclasses.replace(self.exact.script(), margins=())
        if not self.side or draw.variate is None:
            return True
        generator = np.random.default_rng(0)
        others = [new_variate(draw, generator) for _ in range(3)]
        if draw.rate is not None:
            others = [np.zeros_like(draw.variate), np.ones_like(draw.variate)]
        for other in others:
            variates = [other if n == number else variate for n, variate in enumerate(script.variates)]
            run = self.side.run(self.case, Precision.FLOAT64, dataclasses.replace(script, variates=variates))
            if any(self._moved(slot, run) for slot in self.exact.tensors if slot.kind is not Kind.LAYER):
                return True
        return False

    def rounded_constants(self, held: Collection[str]) -> list[str]:
        """The reference's tensors, other than those `held`, whose float32 rounding shows in the outputs."""
        if not self.side:
            return []
        state = self.side.state
        return [
            key
            for key, value in (state.weights | state.unstored).items()
            if state.aliases.get(key, key) not in held and is_rounded(value) and self._feels_rounding_of(key, value)
        ]

    def _feels_rounding_of(self, key: str, value: np.ndarray) -> bool:
        """Whether the outputs move when the constant `key` does, by its float32 rounding."""
        assert self.side
        moved = Jitter(1, Precision.FLOAT32).nudge(Precision.FLOAT64.cast(value))
        case = dataclasses.replace(self.case, weights={**self.case.weights, key: moved}, gradients=False)
        run = self.side.run(case, Precision.FLOAT64, self.exact.script())
        return any(self._moved(slot, run) for slot in self.exact.of(Kind.OUTPUT))

    def _moved(self, slot: Slot, run: Run) -> bool:
        return distance(self.exact.tensors[slot], run.tensors[slot]) > self.tolerance.allowance(slot, Precision.FLOAT64)

    def reconsider(
        self, mismatches: Sequence[Difference], offers: Sequence[np.ndarray], precision: Precision
    ) -> dict[Slot, Difference | None]:
        """Measures the reference's own rounding properly, for tensors that one float32 run did not account for.

        One run can be lucky on a tiny tensor, and does not show a tie or a kink next to the case. Jittered runs do.
        Each tensor comes back with the allowance so measured, or as `None` if the reference jumps there by as much as
        the port differs, so that nothing can be judged.
        """
        spreads, slots = self.rounding({m.slot: m.error for m in mismatches if not m.misshapen}, offers, precision)
        singular = {slot.kind.is_gradient for slot in slots}  # whether values, or gradients, turn finite
        return {m.slot: self._revise(m, spreads.get(m.slot, 0), singular, precision) for m in mismatches}

    def rounding(self, errors: Mapping[Slot, float], offers: Sequence[np.ndarray], precision: Precision) -> Rounding:
        """A zero in the inputs is the same zero on both sides. A value that jumps only if that moves can be judged."""
        script = self.script(offers, precision)
        spreads, singular = self._jitter(errors, script, precision)
        jumps = {
            slot: error
            for slot, error in errors.items()
            if not slot.kind.is_gradient and (slot in singular or not self._is_smooth(slot, spreads[slot], precision))
        }
        if not jumps or all(x.all() for x in input_arrays(self.case.inputs).values()):
            return Rounding(spreads, singular)
        again = self._jitter(jumps, dataclasses.replace(script, keeps_zeros=True), precision)
        return Rounding({**spreads, **again.spreads}, singular - jumps.keys() | again.singular)

    def _jitter(self, errors: Mapping[Slot, float], script: Script, precision: Precision) -> Rounding:
        """Jitters the reference until that accounts for `errors`, or else a fixed number of times."""
        spreads, singular = dict.fromkeys(errors, 0.0), set[Slot]()
        for jitter in _JITTERS if self.side and spreads else ():
            assert self.side
            try:
                run = self.side.run(self.case, precision, dataclasses.replace(script, jitter=jitter))
            except Exception:  # the reference refuses these inputs, so they say nothing about its rounding
                continue
            for slot in spreads.keys() & run.tensors.keys():
                expected, jittered = self.exact.tensors[slot], run.tensors[slot]
                if math.isfinite(gap := distance(expected, jittered)):
                    spreads[slot] = max(spreads[slot], gap)
                elif not np.isfinite(expected).all() and np.isfinite(jittered).sum() > np.isfinite(expected).sum():
                    singular.add(slot)
            if all(error <= _SMOOTH_REACH * spreads[slot] for slot, error in errors.items()):
                break
        return Rounding(spreads, singular)

    def _revise(self, found: Difference, spread: float, singular: set[bool], precision: Precision) -> Difference | None:
        is_gradient = found.slot.kind.is_gradient
        if not math.isfinite(found.error):
            return None if is_gradient in singular and not found.misshapen else found
        if self._is_smooth(found.slot, spread, precision):
            return dataclasses.replace(found, allowance=max(found.allowance, _SMOOTH_REACH * spread))
        return None if found.error <= _JUMP_REACH * spread else found

    def _is_smooth(self, slot: Slot, spread: float, precision: Precision) -> bool:
        inputs = [x for name, x in input_arrays(self.case.inputs).items() if name not in self.case.discrete]
        around = self.tolerance.largest_gradient if slot.kind.is_gradient else max(map(scale_of, inputs), default=0)
        return spread <= math.sqrt(precision.epsilon) * (max(self.tolerance.scales[slot], around) or 1)
