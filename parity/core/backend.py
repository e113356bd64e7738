"""What the harness needs of a port, whatever it is written in."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from enum import StrEnum
from typing import Any, NamedTuple

import numpy as np

from parity.core.branches import Site
from parity.core.case import Arrays, Case, Inputs
from parity.core.flows import Flow, Value
from parity.core.numerics import Numerics, Precision
from parity.core.report import Fault
from parity.core.runs import Draw, Run, Script

Build = dict[Any, np.ndarray]  # the initial value of each of a port's tensors
# Takes a function from `nnx.Rngs` that builds the port, the names of the tensors that are wanted, and a generator.
Builds = Callable[[Callable[[Any], Any], Collection[Any], np.random.Generator], list[Iterator[Build]]]


class Narrowing(NamedTuple):
    """A place where a port starts to work in half precision, in the module at `path`."""

    precision: Precision
    what: str
    path: str = ""
    site: Site | None = None


@dataclass
class Survey:
    """What a port returns and draws for inputs of some shape, whatever their values."""

    outputs: dict[str, tuple[int, ...]] = field(default_factory=dict)
    draws: list[Draw] = field(default_factory=list)
    faults: list[Fault] = field(default_factory=list)
    casts: list[str] = field(default_factory=list)  # the places where a float64 run works in less
    halves: list[Narrowing] = field(default_factory=list)
    stays_narrow: bool = False  # whether widening those places left any rounding
    untraceable: str | None = None  # why the port runs eagerly, where its draws cannot be seen
    out_of_sight: set[str] = field(default_factory=set)  # layers that it calls inside a long loop or a branch
    numbers: set[float] = field(default_factory=set)  # the floats in its code
    has_rounded: bool = False  # whether a constant may be rounded, also one that it computes or holds in a variable
    rounded: list[np.ndarray] = field(default_factory=list)  # its constants that were rounded to float32 or less


class Ability(StrEnum):
    """What a backend may be able to do, beyond running a case."""

    INNER_VALUES = "give the values that go into its layers"  # `Script.inner`
    UNFUSED = "run one operation at a time"  # `Script.unfused`
    EDITS = "be edited"  # `parts` and `edited`
    OPTIMISER = "be trained with optax"  # `optimise` and `horizon`


class Backend(ABC):
    """Runs a port. Tensors and modules are named as the reference names them. What the port raises is a `PortError`."""

    abilities: frozenset[Ability] = frozenset()

    @abstractmethod
    def survey(self, case: Case, numerics: Numerics) -> Survey: ...

    @abstractmethod
    def run(self, case: Case, numerics: Numerics, script: Script) -> Run: ...

    @property
    @abstractmethod
    def builds(self) -> Builds:
        """Gives endless independent builds of the port, in one or more ways. The last is how users build it."""

    def has_modes(self, inputs: Inputs) -> bool:
        """Whether train mode is another program than eval mode."""
        return True

    def keeps_state(self, case: Case) -> bool:
        """Whether the call in `case`, which has been run, changes more than running statistics and generators."""
        return True

    def flow(
        self,
        case: Case,
        numerics: Numerics,
        script: Script,
        replaced: Mapping[Value, np.ndarray] | None = None,
    ) -> Flow | None:
        """The values that `script.flow` asks for; `None` if they cannot be had.

        The port goes on with `replaced` in the place of some values of the latest flow that had nothing replaced. Each
        must be an activation that an operation combines with a weight.
        """
        return None

    def without_outputs(self, places: Sequence[int | str]) -> "Backend":
        """The same port, but what it returns under these keys or positions is not compared."""
        raise NotImplementedError

    def parts(self) -> dict[str, Any]:
        """The port's modules, by the reference's paths. They are not to be changed."""
        raise NotImplementedError

    def edited(self, path: str, change: Callable[[Any], None]) -> "Backend":
        """The same for a copy of the port in which the module at `path` has had `change`."""
        raise NotImplementedError

    def optimise(
        self, transformation: Any, weights: Arrays, gradients: Sequence[Arrays], stops: Sequence[int]
    ) -> tuple[Sequence[Mapping[str, np.ndarray]], Precision]:
        """The reference's tensors after each number of optax steps in `stops`, and the precision of those steps."""
        raise NotImplementedError

    def horizon(self, transformation: Any, weights: Arrays) -> int:
        """How many steps an optax transformation's schedule may have, or 0 if it shows none."""
        raise NotImplementedError
