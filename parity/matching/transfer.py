"""How the reference's weights get into the port, and the port's state and gradients back."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from chronax.transplant import Plan
from parity.core.case import Arrays
from parity.core.numerics import Half, Precision

Leaves = Mapping[Any, np.ndarray]  # tensors of the port's, by their paths


class Transfer:
    """This one moves nothing: the port keeps the weights that it holds."""

    sources: Mapping[Any, tuple[str, ...]] = {}  # a tensor of the port's -> the reference's keys that fill it
    untied: Sequence[tuple[str, tuple[Any, ...]]] = ()  # a tensor that the reference ties, and the port's copies of it

    def forward(self, weights: Arrays, precision: Precision | Half | None = None) -> Leaves:
        """The port's tensors for this state dict, computed for a run in `precision`."""
        return {}

    def computes_in(self, weights: Arrays, precision: Precision) -> Precision:
        """The lowest precision for which `forward` gives the same numbers as for this one."""
        return Precision.FLOAT32

    def backward(self, values: Leaves) -> Arrays:
        """The reference's tensors that some of the port's determine."""
        return {}

    def pull_back(self, gradients: Leaves, weights: Arrays) -> Arrays:
        """The gradients of the reference's tensors, given those of the port's."""
        return {}

    def direction(self, key: str) -> np.ndarray | None:
        """A unit vector, if `pull_back` gives only the part of this key's gradient that lies along it."""
        return None

    def rounded(self) -> list[str]:
        """The port's tensors that are computed in float32 or less, also for a float64 run."""
        return []

    def notes(self) -> list[str]:
        """What a report has to say about the gradients that `pull_back` cannot give in full."""
        return []


class Transplant(Transfer):
    """Moves weights by their names. `paths` gives the port's path for each of the plan's, if that is another."""

    def __init__(self, plan: Plan, paths: Mapping[Any, Any] | None = None) -> None:
        self._plan, self._ours = plan, {path: paths[path] if paths else path for path in plan.sources}
        self.sources = {self._ours[path]: keys for path, keys in plan.sources.items()}
        self._merged = {key for keys in self.sources.values() if len(keys) > 1 for key in keys}
        self.untied = [(key, tuple(map(self._ours.get, copies))) for key, copies in plan.untied]

    def forward(self, weights: Arrays, precision: Precision | Half | None = None) -> Leaves:
        return {self._ours[path]: value for path, value in self._plan.forward(self._merging(weights)).items()}

    def backward(self, values: Leaves) -> Arrays:
        return self._plan.backward(self._planned(values))

    def pull_back(self, gradients: Leaves, weights: Arrays) -> Arrays:
        return self._plan.pull_back(self._planned(gradients), self._merging(weights))

    def _planned(self, values: Leaves) -> Leaves:
        return {path: values[ours] for path, ours in self._ours.items() if ours in values}

    def _merging(self, weights: Arrays) -> Arrays:
        """Tensors that are computed into one variable, as two biases are, are combined in float64."""
        return {**weights, **{key: Precision.FLOAT64.cast(weights[key]) for key in self._merged}}
