"""What goes into one call of either side, and what comes out. Arrays here are NumPy's."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from enum import Enum, StrEnum
from typing import Any, NamedTuple

import numpy as np

Arrays = Mapping[str, np.ndarray]


class Precision(Enum):
    """Float64 decides whether the mathematics is the same, float32 whether the port is as stable."""

    FLOAT64 = (np.float64, np.complex128)
    FLOAT32 = (np.float32, np.complex64)

    def __str__(self) -> str:
        return self.name.lower()

    @property
    def epsilon(self) -> float:
        return float(np.finfo(self.value[0]).eps)

    def cast(self, array: np.ndarray) -> np.ndarray:
        """`array` in this precision. Integers and booleans stay as they are."""
        if not is_inexact(array):
            return array
        return array.astype(self.value[np.iscomplexobj(array)], copy=False)


def is_inexact(value: Any) -> bool:
    """Whether `value` is a real or complex NumPy array. bfloat16 has kind "V"."""
    return isinstance(value, np.ndarray) and value.dtype.kind in "fcV"


def is_rounded(value: np.ndarray) -> bool:
    """Whether `value` looks rounded to float32: it fits in that, and is not as simple as a mask or a count."""
    if not is_inexact(value) or np.iscomplexobj(value):
        return False
    with np.errstate(over="ignore"):
        simple = (value == value.astype(np.float16)) | (value == value.round())
    return not simple.all() and np.array_equal(value, value.astype(np.float32))


class Kind(StrEnum):
    """What a compared tensor is."""

    LAYER = "layer output"
    OUTPUT = "output"
    STATE = "state"
    GRADIENT = "gradient"
    INPUT_GRADIENT = "input gradient"
    # Captured only to locate a fault.
    LAYER_INPUT = "layer input"
    LAYER_COTANGENT = "gradient at the output"
    LAYER_INPUT_COTANGENT = "gradient at the input"

    @property
    def is_gradient(self) -> bool:
        return "gradient" in self.value


COTANGENT_OF = {Kind.LAYER: Kind.LAYER_COTANGENT, Kind.LAYER_INPUT: Kind.LAYER_INPUT_COTANGENT}


class Slot(NamedTuple):
    """Names a tensor. `name` is a module's path, a state key, or a place in the nest of inputs or outputs."""

    kind: Kind
    name: str
    call: int = 0
    leaf: int = 0

    def __str__(self) -> str:
        named = f"{self.kind} of {self.name}" if self.name and self.kind is not Kind.OUTPUT else self.kind + self.name
        return named + (f", call {self.call + 1}" if self.call else "")

    @property
    def owner(self) -> str:
        """The path of the module that this tensor belongs to."""
        if self.kind in (Kind.OUTPUT, Kind.INPUT_GRADIENT):
            return ""
        return owner_of(self.name) if self.kind in (Kind.STATE, Kind.GRADIENT) else self.name


def owner_of(key: str) -> str:
    """The path of the module that holds the state key `key`."""
    return f".{key}".rpartition(".")[0].partition(".parametrizations.")[0][1:]


class Inputs(NamedTuple):
    """A call's arguments: nests of arrays and plain values."""

    args: tuple[Any, ...]
    kwargs: dict[str, Any]


@dataclass(frozen=True)
class Case:
    """One call that both sides make. `weights` is the reference's state dict; `seed` fixes draws and cotangents."""

    weights: Arrays
    inputs: Inputs
    probe: str
    train: bool = False
    gradients: bool = True
    seed: int = 0
    discrete: frozenset[str] = frozenset()  # the inputs that are masks or indices, though held as floats
    remark: str = ""
    carried: Mapping[Any, np.ndarray] = field(default_factory=dict)  # the port's `own_state`, from an earlier call

    @property
    def mode(self) -> str:
        return "train" if self.train else "eval"

    def __str__(self) -> str:
        return f"{self.mode} mode, {self.probe} inputs {self.remark}".rstrip()


@dataclass(frozen=True)
class Draw:
    """One request for random numbers.

    `variate` holds the numbers in a standard form that either side can turn into its own: "uniform" on [0, 1), where a
    mask is `variate < rate`; "normal"; "exponential"; "integer" on [0, span); or "permutation". Any other `family`
    cannot be replayed.
    """

    family: str
    shape: tuple[int, ...]
    path: str
    rate: float | None = None
    span: int | None = None
    variate: np.ndarray | None = field(default=None, repr=False, compare=False)

    def __str__(self) -> str:
        if self.rate is not None:
            return f"a mask {list(self.shape)} that is true with probability {self.rate:.6g}"
        if self.span is not None:
            return f"integers {list(self.shape)} from a range of {self.span}"
        return f"{self.family} values {list(self.shape)}"

    @property
    def certain(self) -> bool:
        """Whether it can only come out one way."""
        return self.rate in (0, 1) or self.span == 1 or 0 in self.shape


@dataclass(frozen=True)
class Choice:
    """A top-k selection, along the last axis. `scores` are negated where the smallest are wanted."""

    indices: np.ndarray
    scores: np.ndarray
    ordered: bool


@dataclass(frozen=True)
class Script:
    """What a run is told from outside. Whatever is absent, the run decides for itself."""

    variates: Sequence[np.ndarray | None] = ()
    cotangents: Sequence[np.ndarray] = ()  # one an output, in the run's own order
    offers: Sequence[np.ndarray] = ()  # the other side's selections
    margins: Sequence[float] = ()  # for each selection, how close scores must be for an offer to be taken
    jitter: int = 0  # seeds rounding-sized noise; -n gives the opposite noise of n
    keeps_zeros: bool = False  # whether that noise spares the zeros in the inputs
    imposed: Sequence[np.ndarray] = ()  # for each selection of an NNX port, the indices to go on with; -1 for its own


@dataclass
class Run:
    """The result of a call. `tensors` is in the order of computation."""

    tensors: dict[Slot, np.ndarray] = field(default_factory=dict)
    calls: Counter[str] = field(default_factory=Counter)
    draws: list[Draw] = field(default_factory=list)
    choices: list[Choice] = field(default_factory=list)
    selections: list[np.ndarray] = field(default_factory=list)
    cotangents: list[np.ndarray] = field(default_factory=list)
    own_state: dict[Any, np.ndarray] = field(default_factory=dict)  # changed variables that the reference lacks

    def of(self, kind: Kind) -> dict[Slot, np.ndarray]:
        return {slot: value for slot, value in self.tensors.items() if slot.kind is kind}

    def script(self) -> Script:
        """Makes another run repeat this one's draws, selections and cotangents."""
        variates = [draw.variate for draw in self.draws]
        return Script(variates, self.cotangents, self.selections, [np.inf] * len(self.selections))
