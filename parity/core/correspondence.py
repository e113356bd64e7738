"""What in the port corresponds to what in the reference."""

from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from parity.core.case import Arrays
from parity.core.layouts import Layout
from parity.core.runs import Kind


@dataclass(frozen=True)
class WeightMap:
    """Which of the reference's tensors fill each of the port's. The port's go by names that its backend chooses."""

    sources: Mapping[Any, tuple[str, ...]]
    convert: Callable[[Arrays], Mapping[Any, np.ndarray]]  # a state dict -> the port's tensors
    owners: Mapping[Any, str] = field(default_factory=dict)  # a tensor that only the port has -> its module's path
    rounded: Callable[[], Sequence[str]] = list  # the port's weights that were computed, and rounded to float32
    direction: Callable[[str], np.ndarray | None] = lambda key: None  # the only part of a gradient that the port gives
    notes: Callable[[], Sequence[str]] = list  # on the gradients that it cannot give in full
    is_users: bool = False  # whether the user's own code put the weights in place, so that it is under test too

    @property
    def held(self) -> set[str]:
        """The reference's keys that the port holds."""
        return {key for keys in self.sources.values() for key in keys}


class Edge(NamedTuple):
    """All that goes into the layer at `path`, or all that comes out of it."""

    kind: Kind
    path: str


class Fit(NamedTuple):
    """A tensor of the port's is this output of the reference's layer, once `layout` is applied to it."""

    leaf: int | str
    layout: Layout


@dataclass(frozen=True)
class ValueMap:
    """Which values correspond. What had to be chosen here is chosen once, and holds for every case.

    Attributes:
        layers: The reference's submodules that have a counterpart in the port.
        apart: The edges at which the port has another value by design, since the difference cancels later.
        fits: For each output of a layer of the port's, the fits that no case has ruled out.
        orders: For a layer's path and its number of calls, the reference's number for each of the port's calls.
        readings: For each draw of the port's, how it reads the reference's numbers, if not in the plainest way.
    """

    layers: frozenset[str]
    apart: frozenset[Edge] = frozenset()
    fits: Mapping[Hashable, tuple[Fit, ...]] = field(default_factory=dict)
    orders: Mapping[Hashable, tuple[int, ...]] = field(default_factory=dict)
    readings: Mapping[Hashable, Any] = field(default_factory=dict)


@dataclass(frozen=True)
class Correspondence:
    weights: WeightMap
    values: ValueMap
