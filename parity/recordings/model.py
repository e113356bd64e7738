"""What a recording holds, whichever format it was read from."""

import dataclasses
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from parity import ties
from parity.baseline import Baseline, Rounding
from parity.linking import Description
from parity.runs import Case, Kind, Precision, Run, Script, Slot


class RecordingError(ValueError):
    """A recording cannot be made or replayed."""


@dataclass(frozen=True)
class Answers:
    """All that the judge may ask of a live reference about a case, asked in advance."""

    rounding: Mapping[Precision, Rounding]
    draws_matter: Sequence[bool]
    rounded_constants: Sequence[str]


class Recorded(Baseline):
    """A baseline with no reference behind it."""

    def __init__(self, case: Case, exact: Run, rough: Run, answers: Answers) -> None:
        super().__init__(case, exact, rough)
        self.answers = answers

    def depends_on(self, number: int) -> bool:
        return self.answers.draws_matter[number]

    def rounded_constants(self, held: Collection[str]) -> list[str]:
        return [key for key in self.answers.rounded_constants if key not in held]

    def rounding(self, errors: Mapping[Slot, float], offers: Sequence[np.ndarray], precision: Precision) -> Rounding:
        spreads, singular = self.answers.rounding[precision]
        return Rounding(spreads, singular & errors.keys())

    def imposing(
        self, script: Script, offers: Sequence[np.ndarray], precision: Precision, backwards: bool
    ) -> Script | None:
        margins = ties.margins(self.exact, self.rough, precision)
        turned = ties.either_end(self.exact.choices, list(offers))[-1] if backwards else offers
        imposed = ties.impositions(self.exact.choices, turned, margins)
        imposed = [
            new if own is read else new[..., ::-1] for new, own, read in zip(imposed, offers, turned, strict=True)
        ]
        before = script.imposed or [np.full_like(indices, -1) for indices in imposed]
        if all(map(np.array_equal, imposed, before)):
            return None
        return dataclasses.replace(script, imposed=imposed, offers=self.exact.selections, margins=margins)


@dataclass(frozen=True)
class Part:
    """The reference at one config."""

    config: Any
    reference: Description
    baselines: Sequence[Baseline]

    def flaws(self) -> Iterator[str]:
        """What is missing or misshapen, and so would be left unchecked or blamed on the port."""
        if not self.baselines:
            yield "it holds no case"
        shapes = {key: value.shape for key, value in self.reference.weights.items()}
        for baseline in self.baselines:
            case, run = baseline.case, baseline.exact
            outputs = [output.shape for output in run.of(Kind.OUTPUT).values()]
            if {key: value.shape for key, value in case.weights.items()} != shapes:
                yield "its cases differ in the keys or the shapes of their state"
            if case.gradients and [cotangent.shape for cotangent in run.cotangents] != outputs:
                yield "its cotangents do not have the shapes of its outputs"
            for key in self.reference.trainable if case.gradients else ():
                if Slot(Kind.GRADIENT, key) not in run.tensors:
                    yield f"it lacks the gradient of {key}"
            for slot, value in (run.of(Kind.STATE) | run.of(Kind.GRADIENT)).items():
                if value.shape != shapes.get(slot.name):
                    yield f"the {slot} has shape {value.shape}, and the state {shapes.get(slot.name, 'no such key')}"


@dataclass(frozen=True)
class Recording:
    """`deviations` were patched into the reference. `finding` is the gate's, if it saved this failing case."""

    port: str
    parts: Sequence[Part]
    deviations: Sequence[str] | None = None
    finding: str | None = None
