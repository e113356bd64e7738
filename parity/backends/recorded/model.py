"""What a recording holds, whichever format it was read from."""

import dataclasses
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from parity.core.case import Case
from parity.core.errors import Refused
from parity.core.flows import Held
from parity.core.numerics import Half, Precision
from parity.core.reference import Description, Expected, Reference, Rounding, Unjudged
from parity.core.runs import Kind, Run, Script, Slot
from parity.matching import ties


class RecordingError(ValueError):
    """A recording cannot be made or replayed."""


@dataclass(frozen=True)
class Foresight:
    """All that the judge may ask of a live reference about a case, asked in advance."""

    rounding: Mapping[Precision, Rounding]
    draws_matter: Sequence[bool]
    rounded_constants: Sequence[str]
    half_errors: Sequence[Mapping[Slot, float]] = ()  # on the case itself, and on those nearby; none if it raised
    held: Sequence[Held] = ()


class RecordedExpected(Expected):
    """The answer to a case, as it was recorded."""

    def __init__(self, case: Case, exact: Run, rough: Run, foresight: Foresight, unjudged: Unjudged) -> None:
        super().__init__(case, exact, rough, unjudged)
        self.foresight = foresight

    def depends_on(self, number: int) -> bool:
        return self.foresight.draws_matter[number]

    def rounded_constants(self, held: Collection[str]) -> list[str]:
        return [key for key in self.foresight.rounded_constants if key not in held]

    def errors_in(self, half: Half, *, nearby: bool = False) -> Mapping[Slot, float] | None:
        return self.foresight.half_errors[nearby] if self.foresight.half_errors else None

    def held_in(self, half: Half) -> list[Held]:
        return list(self.foresight.held)

    def rounding(self, errors: Mapping[Slot, float], offers: Sequence[np.ndarray], precision: Precision) -> Rounding:
        spreads, singular, refused, _ = self.foresight.rounding[precision]
        return Rounding(spreads, singular & errors.keys(), refused)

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


class RecordedReference(Reference):
    """The reference at one config. It can answer only the cases that were recorded."""

    def __init__(
        self, config: Any, description: Description, answers: Sequence[Expected], half: Half | None = None
    ) -> None:
        self.config, self.description, self.answers, self.half = config, description, answers, half

    def expect(self, case: Case, layers: Collection[str] = ()) -> Expected:
        for answer in self.answers:
            if answer.case is case:
                return answer
        raise Refused("the recording does not hold this case")

    def flaws(self) -> Iterator[str]:
        """What is missing or misshapen, and so would be left unchecked or blamed on the port."""
        if not self.answers:
            yield "it holds no case"
        shapes = {key: value.shape for key, value in self.description.weights.items()}
        for answer in self.answers:
            case, run = answer.case, answer.exact
            outputs = [output.shape for output in run.of(Kind.OUTPUT).values()]
            if {key: value.shape for key, value in case.weights.items()} != shapes:
                yield "its cases differ in the keys or the shapes of their state"
            if case.gradients and [cotangent.shape for cotangent in run.cotangents] != outputs:
                yield "its cotangents do not have the shapes of its outputs"
            for key in self.description.trainable if case.gradients else ():
                if Slot(Kind.GRADIENT, key) not in run.tensors:
                    yield f"it lacks the gradient of {key}"
            for slot, value in (run.of(Kind.STATE) | run.of(Kind.GRADIENT)).items():
                if value.shape != shapes.get(slot.name):
                    yield f"the {slot} has shape {value.shape}, and the state {shapes.get(slot.name, 'no such key')}"


@dataclass(frozen=True)
class Recording:
    """`deviations` were patched into the reference. `finding` is the gate's, if it saved this failing case."""

    port: str
    parts: Sequence[RecordedReference]
    deviations: Sequence[str] | None = None
    finding: str | None = None
