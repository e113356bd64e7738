"""What one side is told for a run of a case, and what comes out of it. Arrays here are NumPy's."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from enum import StrEnum
from typing import Any, Literal, NamedTuple

import numpy as np

from parity.core.branches import Branch, Site, Ways
from parity.core.flows import Flow
from parity.core.numerics import Half, Precision


class Kind(StrEnum):
    """What a compared tensor is."""

    LAYER = "layer output"
    OUTPUT = "output"
    STATE = "state"
    GRADIENT = "gradient"
    INPUT_GRADIENT = "input gradient"
    # These are kept only to locate a fault.
    LAYER_INPUT = "layer input"
    LAYER_ARGUMENT = "argument"  # an input that has no gradient: integers, a mask or a plain number
    WEIGHT_INPUT = "input"  # the activation that a weight is combined with
    LAYER_COTANGENT = "gradient at the output"
    LAYER_INPUT_COTANGENT = "gradient at the input"

    @property
    def is_gradient(self) -> bool:
        return "gradient" in self


COTANGENT_OF = {Kind.LAYER: Kind.LAYER_COTANGENT, Kind.LAYER_INPUT: Kind.LAYER_INPUT_COTANGENT}


class Slot(NamedTuple):
    """Names a tensor. `name` is a module's path, a state key, or a place in the tree of inputs or outputs.

    For a layer, `call` counts its calls, and `leaf` numbers the tensors of one call or names an argument.
    """

    kind: Kind
    name: str
    call: int = 0
    leaf: int | str = 0

    def __str__(self) -> str:
        named = f"{self.kind} of {self.name}" if self.name and self.kind is not Kind.OUTPUT else self.kind + self.name
        return named + (f", call {self.call + 1}" if self.call else "")

    @property
    def owner(self) -> str:
        """The path of the module that this tensor belongs to."""
        if self.kind in (Kind.OUTPUT, Kind.INPUT_GRADIENT):
            return ""
        return owner_of(self.name) if self.kind in (Kind.STATE, Kind.GRADIENT, Kind.WEIGHT_INPUT) else self.name


def owner_of(key: str) -> str:
    """The path of the module that holds the state key `key`."""
    return f".{key}".rpartition(".")[0].partition(".parametrizations.")[0][1:]


def is_statistic(key: str) -> bool:
    """Whether the state key `key` is a norm's running mean or variance."""
    return key.rpartition(".")[2].startswith("running_")


REPLAYED = ("uniform", "normal", "exponential", "integer", "permutation")


@dataclass(frozen=True)
class Draw:
    """One request for random numbers, made in the module at `path`.

    `variate` holds the numbers in a standard form that either side can turn into its own. The `family` says which:
    "uniform" on [0, 1), where a mask is `variate < rate`; "normal"; "exponential"; "integer" on [0, span); or
    "permutation". A draw of any other family cannot be replayed.
    """

    family: str
    shape: tuple[int, ...]
    path: str
    rate: float | None = None
    span: int | None = None
    variate: np.ndarray | None = field(default=None, repr=False, compare=False)
    site: Site | None = field(default=None, repr=False, compare=False)

    def __str__(self) -> str:
        if self.rate is not None:
            return f"a mask {list(self.shape)} that is true with probability {self.rate:.6g}"
        if self.span is not None:
            return f"integers {list(self.shape)} from a range of {self.span}"
        return f"{self.family} values {list(self.shape)}" if self.replayable else f"from {self.family}"

    @property
    def certain(self) -> bool:
        """Whether it can only come out one way."""
        return self.rate in (0, 1) or self.span == 1 or 0 in self.shape

    @property
    def replayable(self) -> bool:
        return self.family in REPLAYED


@dataclass(frozen=True)
class Choice:
    """A top-k selection, along the last axis. `scores` are negated where the smallest are wanted."""

    indices: np.ndarray
    scores: np.ndarray
    ordered: bool


@dataclass(frozen=True)
class Script:
    """What a run is told from outside. Whatever is absent, the run decides for itself."""

    variates: Sequence[np.ndarray | None] = ()  # the numbers for each draw
    cotangents: Sequence[np.ndarray] = ()  # one an output, in the run's own order
    numbers: Mapping[float, float] = field(default_factory=dict)  # numbers in the code, and what to use for each
    flow: Literal["", "constants", "all", "widened"] = ""  # the values to keep; "widened" computes all in float64

    # For torch code.
    offers: Sequence[np.ndarray] = ()  # the other side's top-k selections
    margins: Sequence[float] = ()  # for each selection, how close scores must be for an offer to be taken
    jitter: int = 0  # seeds noise of the size of rounding; -n gives the opposite noise of n
    spares_given: bool = False  # whether that noise spares the values that both sides get bit for bit
    disturbances: Mapping[Slot, np.ndarray] = field(default_factory=dict)  # added to what layers take or return
    luck: int = 0  # chooses what Python's and NumPy's global generators give
    watch: bool = False  # whether to fill in what `Run` has for coverage
    moves_masked_rows: int = 0  # seeds other weights for each softmax row that is wholly masked
    half: Half | None = None  # for a run in half precision, how the reference really runs

    # For JAX code.
    imposed: Sequence[np.ndarray] = ()  # for each selection, the indices to go on with; -1 keeps the port's own
    inner: bool = False  # whether to keep each layer's inputs too, and the gradients at its inputs and outputs
    unfused: bool = False  # whether to run one operation at a time


@dataclass
class Run:
    """The result of running a case on one side. `tensors` is in the order of computation."""

    tensors: dict[Slot, np.ndarray] = field(default_factory=dict)
    calls: Counter[str] = field(default_factory=Counter)  # how often each submodule was called
    draws: list[Draw] = field(default_factory=list)
    choices: list[Choice] = field(default_factory=list)
    selections: list[np.ndarray] = field(default_factory=list)
    cotangents: list[np.ndarray] = field(default_factory=list)
    own_state: dict[Any, np.ndarray] = field(default_factory=dict)  # changed variables that the reference lacks
    numbers: set[float] = field(default_factory=set)  # the floats that its code passed to an operation
    notes: list[str] = field(default_factory=list)
    no_gradients: str | None = None  # why there are none, though they were asked for
    has_masked_rows: bool = False  # whether some softmax row was wholly masked
    has_rounded: bool = False  # whether it may have used a constant that was rounded to float32
    halves: set[Precision] = field(default_factory=set)  # the types that its casts or autocast ask for
    flow: Flow = field(default_factory=Flow)

    # For coverage.
    branches: dict[Branch, Ways] = field(default_factory=dict)
    operators: set[str] = field(default_factory=set)  # the names of those that ran
    steps: int = 0  # how many ran
    work: int = 0  # how many numbers they computed

    def of(self, kind: Kind) -> dict[Slot, np.ndarray]:
        return {slot: value for slot, value in self.tensors.items() if slot.kind is kind}

    def results(self) -> dict[Slot, np.ndarray]:
        """All that a caller sees: the outputs, the state and the gradients."""
        return {slot: value for slot, value in self.tensors.items() if slot.kind is not Kind.LAYER}

    def drop_gradients(self) -> None:
        for slot in [slot for slot in self.tensors if slot.kind.is_gradient]:
            del self.tensors[slot]
        self.cotangents = []

    def script(self) -> Script:
        """Makes another run repeat this one's draws, selections and cotangents."""
        variates = [draw.variate for draw in self.draws]
        return Script(variates, self.cotangents, offers=self.selections, margins=[np.inf] * len(self.selections))
