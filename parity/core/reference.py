"""What the harness needs of a reference, whether that is a live torch module or a recording of one."""

import copy
import dataclasses
import math
from abc import ABC, abstractmethod
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple, Self

import numpy as np

from parity.core.branches import Site
from parity.core.case import Arrays, Case
from parity.core.flows import Flow, Held
from parity.core.numerics import Half, Precision
from parity.core.report import Fault
from parity.core.runs import Run, Script, Slot
from parity.core.tolerance import Tolerance, scale_of


@dataclass(frozen=True)
class Description:
    """A reference's weights and modules, by its own keys and paths."""

    weights: Arrays
    layers: Mapping[str, str]  # each submodule's path -> the first path under which that module is found
    trainable: Collection[str]
    types: Mapping[str, tuple[str, ...]] | None = None  # each module's path -> the names of its classes
    aliases: Mapping[str, str] = field(default_factory=dict)  # key -> the key that it is tied to
    exact: Collection[str] = ()  # the keys of declared constants
    frozen: Collection[str] = ()  # parameters that are not trained
    sources: Mapping[str, Site] = field(default_factory=dict)  # a module's path -> where its class is defined
    padding_rows: Mapping[str, int] = field(default_factory=dict)  # an embedding table's key -> its padding row

    @property
    def learnt(self) -> Collection[str]:
        """The parameters that are trained, or were. One that is frozen among trained ones may be a fixed table."""
        return self.frozen if self.all_frozen else self.trainable

    @property
    def all_frozen(self) -> bool:
        """Whether it has parameters and trains none of them, as after `requires_grad_(False)`."""
        return bool(self.frozen) and not self.trainable


class Rounding(NamedTuple):
    """What jitter, which is noise of the size of rounding, does to the reference.

    `spreads` says how far it moves each tensor. The tensors in `singular` are at the edge of being defined: it turns
    a value there finite, or a gradient either way. `lost` marks the elements of values that it turns to NaN, as it does
    the root of a number that is smaller than its own rounding.
    """

    spreads: Mapping[Slot, float]
    singular: set[Slot]
    refused: bool = False  # whether the reference raised under some jitter
    lost: Mapping[Slot, np.ndarray] = {}


class Unjudged(NamedTuple):
    """The elements of each tensor whose values are not compared.

    Those in `undefined` depend on a wholly masked softmax row, and need only be finite where the reference's are. The
    user has said that those in `ignored` do not matter.
    """

    undefined: Mapping[Slot, np.ndarray]
    ignored: Mapping[Slot, np.ndarray]

    def where(self, slot: Slot) -> Any:
        return self.undefined.get(slot, np.False_) | self.ignored.get(slot, np.False_)

    def covered(self, slot: Slot, expected: np.ndarray, actual: np.ndarray, *, finite: bool = False) -> np.ndarray:
        """`actual` with the expected values in those elements. With `finite`, a NaN in the port alone stays."""
        if (slot not in self.undefined and slot not in self.ignored) or actual.shape != expected.shape:
            return actual
        kept = finite & ~np.isfinite(actual) & np.isfinite(expected) & ~self.ignored.get(slot, np.False_)
        return np.where(self.where(slot) & ~kept, expected, actual)


class Expected:
    """The reference's answer to one case: `exact` is its float64 run, and `rough` its float32 one.

    The methods are the further questions that the judge may ask. Each default here is the answer of a reference that
    knows no more than those two runs, and never helps a port to pass.
    """

    def __init__(self, case: Case, exact: Run, rough: Run, unjudged: Unjudged | None = None) -> None:
        self.case, self.exact, self.rough, self.unjudged = case, exact, rough, unjudged or Unjudged({}, {})
        self.tolerance = Tolerance(exact.tensors, rough.tensors, case.weights)

    def without_gradients(self) -> Self:
        """The same, but the port is not asked for gradients."""
        other = copy.copy(self)
        other.case = dataclasses.replace(self.case, gradients=False)
        other.exact = dataclasses.replace(self.exact, cotangents=[])
        return other

    def drop_gradients(self) -> None:
        """Frees their memory. From now on this is the answer to the case without gradients."""
        self.case = dataclasses.replace(self.case, gradients=False)
        self.exact.drop_gradients()
        self.rough.drop_gradients()

    def is_smooth(self, slot: Slot, spread: float, precision: Precision) -> bool:
        """Whether jitter that moves a tensor by `spread` shows rounding, and not a jump."""
        inputs = [x for name, x in self.case.arrays().items() if name not in self.case.discrete]
        around = self.tolerance.largest_gradient if slot.kind.is_gradient else max(map(scale_of, inputs), default=0)
        return spread <= math.sqrt(precision.epsilon) * (max(self.tolerance.scales[slot], around) or 1)

    def rounding(self, errors: Mapping[Slot, float], offers: Sequence[np.ndarray], precision: Precision) -> Rounding:
        """How far jitter moves these tensors. It may stop once that accounts for the port's `errors`."""
        return Rounding({}, set())

    def taking(self, offers: Sequence[np.ndarray], precision: Precision) -> "Expected":
        """The answer if the reference takes the port's top-k selections, wherever the scores tie within rounding."""
        return self

    def imposing(
        self, script: Script, offers: Sequence[np.ndarray], precision: Precision, backwards: bool
    ) -> Script | None:
        """A script in which the port takes the reference's selections at ties, unless `script` is that already.

        It is for a recording, which cannot be run again with the port's selections.
        """
        return None

    def depends_on(self, number: int) -> bool:
        """Whether the results can change with the reference's draw of this number."""
        return True

    def rounded_constants(self, held: Collection[str]) -> list[str]:
        """The reference's tensors, other than those `held` by the port, whose float32 rounding shows in the outputs."""
        return []

    def flow(self, which: Literal["constants", "all"], *, gradients: bool = False) -> Flow | None:
        """The values of the float64 run, if they can be had."""
        return None

    def sharing(self, constants: Sequence[tuple[np.ndarray, np.ndarray]]) -> "Expected | None":
        """The answer if the second of each pair takes the place of the first. So it then does in every later case."""
        return None

    def errors_in(self, half: Half, *, nearby: bool = False) -> Mapping[Slot, float] | None:
        """The root-mean-square error of each output and state when the reference really runs; `None` if it raises.

        With `nearby`, it is the largest over a few cases whose weights and inputs are one rounding away.
        """
        return None

    def held_in(self, half: Half) -> list[Held]:
        """In which type the reference holds each value when it really runs."""
        return []

    def with_numbers(self, numbers: Mapping[float, float]) -> "Expected | None":
        """The answer if these numbers in the reference's code are replaced."""
        return None

    def disturbed(self, slot: Slot, change: np.ndarray) -> Run | None:
        """A float64 run in which `change` is added to one output of a layer."""
        return None

    def drift(self) -> str | None:
        """Says so if the two runs are farther apart than rounding explains. They are then two different functions."""
        return None

    def unsteadiness(self) -> str | None:
        """Says so if running the case again gives another result."""
        return None


class Reference(ABC):
    """`faults` are those in its declared constants. `runner` runs it with edits and hooks; a recording has none."""

    description: Description
    faults: Sequence[Fault] = ()
    runner: Any = None
    half: Half | None = None  # of a recording: how the reference ran in half precision, if it did

    @abstractmethod
    def expect(self, case: Case, layers: Collection[str] = ()) -> Expected:
        """What a right port gives for `case`, with the outputs of these `layers`. Raises `Refused` if it cannot say."""

    def visible_modules(self) -> Collection[str]:
        """The submodules whose calls would be seen."""
        return ()
