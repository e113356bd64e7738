"""A flow: every value that one side computes in a run, and the operations between them."""

import weakref
from dataclasses import dataclass, field
from enum import Flag, auto
from typing import NamedTuple

import numpy as np

from parity.core.branches import Site


class Role(Flag):
    """What a value depends on. A *constant* depends on none of these."""

    CONSTANT = 0
    WEIGHT = auto()
    INDEX = auto()  # integer inputs, masks and draws
    DATA = auto()  # the other inputs

    @property
    def is_activation(self) -> bool:
        """Whether it carries the data through the network, as opposed to a weight, a mask or a table."""
        return Role.DATA in self or Role.WEIGHT | Role.INDEX in self


@dataclass(eq=False)
class Value:
    """One array. Two are equal only if they are the same object.

    Attributes:
        array: `None` for a random key, and for a large weight on its way to where it is used.
        keys: In the reference, the weights and buffers that it is made of, unless it is an activation.
        rounded: The names of the rounded constants that it is made of, if it is a constant.
        narrow: Whether it is really held in half precision.
        gradient: In the port, if gradients were asked for.
    """

    array: np.ndarray | None = field(repr=False)
    role: Role
    keys: tuple[str, ...] = ()
    rounded: frozenset[str] = frozenset()
    narrow: bool = False
    gradient: np.ndarray | None = field(default=None, repr=False)
    _maker: "weakref.ref[Operation] | None" = field(default=None, repr=False)

    @property
    def maker(self) -> "Operation | None":
        """The operation that gave it, for as long as its flow is kept. So a flow is freed as soon as it is dropped."""
        return self._maker() if self._maker else None

    @property
    def elements(self) -> np.ndarray:
        assert self.array is not None
        return self.array

    @property
    def size(self) -> int:
        return 0 if self.array is None else self.array.size


@dataclass(eq=False)
class Operation:
    """`scope` is the path of the reference's module in which it runs, as far as that is known.

    Attributes:
        moves: Whether it only moves, copies or picks out elements.
        layer: In the port, the user's call of the stock layer that it is a part of.
        calls: In the port, the user's calls that lead to `site`, the innermost first.
        is_inner: In the reference, whether it is a step inside a fused operator.
    """

    name: str
    operands: list[Value]
    results: list[Value]
    site: Site | None = None
    scope: str = ""
    moves: bool = False
    layer: Site | None = None
    calls: tuple[Site, ...] = ()
    is_inner: bool = False

    def __post_init__(self) -> None:
        for result in self.results:
            result._maker = result._maker or weakref.ref(self)

    @property
    def activations(self) -> list[Value]:
        return [value for value in self.operands if value.role.is_activation]

    @property
    def weights(self) -> list[Value]:
        return [value for value in self.operands if value.role is Role.WEIGHT]


@dataclass(eq=False)
class Flow:
    """`operations` are in the order of computation.

    Attributes:
        outputs: By name.
        state: In the port, the variables that the run changed.
        marked: In the port, what each tapped layer first takes and returns, by the kind of tap and the layer's path.
        gradients: In the reference, every value of the backward pass.
    """

    operations: list[Operation] = field(default_factory=list)
    outputs: dict[str, Value] = field(default_factory=dict)
    state: list[Value] = field(default_factory=list)
    marked: dict[tuple[str, str], Value] = field(default_factory=dict)
    gradients: list[np.ndarray] = field(default_factory=list)

    def values(self) -> list[Value]:
        found = (value for each in self.operations for value in (*each.operands, *each.results))
        return [value for value in dict.fromkeys(found) if value.size]

    def constants(self) -> list[Value]:
        """The real constants."""
        return [v for v in self.values() if not v.role and v.array is not None and v.array.dtype.kind == "f"]


class Held(NamedTuple):
    """A value of the reference's: its fingerprint, whether it is kept in float32 in a half-precision run, and where."""

    fingerprint: tuple[float, float, float]
    is_wide: bool
    path: str
    source: str
    line: str


def role_of(operands: list[Value]) -> Role:
    role = Role.CONSTANT
    for operand in operands:
        role |= operand.role
    return role


def computed_from(operands: list[Value], array: np.ndarray | None) -> Value:
    """The result of an operation, with what it inherits from its operands."""
    role = role_of(operands)
    keys = () if role.is_activation else tuple(dict.fromkeys(key for operand in operands for key in operand.keys))
    return Value(array, role, keys, frozenset[str]().union(*(each.rounded for each in operands if not role)))
