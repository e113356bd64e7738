"""Sums up one build of a tensor in a few numbers.

Elements of a tensor may depend on each other, as those of an orthogonal matrix do. Builds do not, so it is these
numbers, one a build, that are tested.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from parity.core.tolerance import scale_of
from parity.matching.constants import rounding_of

_MOST_ELEMENTS = 8192
_MOST_VECTORS = 8
_ROUNDING = 1e-5  # of a feature, as a share of its size


class Feature(NamedTuple):
    """`phrase` takes the port's value and the reference's. Values within `margin` are the same."""

    phrase: str
    margin: float


class _Fixed:
    """The elements that have one value in two builds: all of a constant, or a padding row."""

    def __init__(self, builds: Sequence[np.ndarray]) -> None:
        first, second = map(_real, builds)
        self.where = np.nonzero(first == second)
        self.values = first[self.where]
        self._rounding = rounding_of(self.where, scale_of(self.values))

    def held(self, tensor: np.ndarray) -> np.ndarray:
        return np.isclose(tensor[self.where], self.values, rtol=0, atol=self._rounding)


class Features:
    """What to measure in a tensor, given two builds of each side. Those builds must not be measured themselves."""

    def __init__(self, reference: Sequence[np.ndarray], port: Sequence[np.ndarray]) -> None:
        self._fixed = _Fixed(reference), _Fixed(port)
        first, second = map(_real, reference)
        self._port = _real(port[0])
        drawn = np.flatnonzero(first != second)
        if len(drawn) > _MOST_ELEMENTS:
            drawn = np.sort(np.random.default_rng(0).choice(drawn, _MOST_ELEMENTS, replace=False))
        self._drawn = np.unravel_index(drawn, first.shape)
        margin = _ROUNDING * scale_of(first[self._drawn])
        self.names = [
            Feature(self._constant_phrase(), 0),
            Feature("standard deviation {:.3g} in the port and {:.3g} in the reference", margin),
            Feature("mean {:.3g} in the port and {:.3g} in the reference", margin),
            Feature("largest magnitude {:.3g} in the port and {:.3g} in the reference", margin),
            Feature("a cosine between its vectors of {:.2g} in the port and {:.2g} in the reference", _ROUNDING),
            Feature("{:.0f} constant elements in the port and {:.0f} in the reference", 0),
        ]

    def measure(self, tensor: np.ndarray) -> list[float]:
        """A number for each of `names`."""
        real = _real(tensor)
        theirs, ours = (float(fixed.held(real).sum()) for fixed in self._fixed)
        drawn = real[self._drawn].astype(np.float64)
        if not drawn.size:
            return [theirs, 0, 0, 0, 0, 0]
        if not np.isfinite(drawn).all():
            drawn = np.nan_to_num(drawn, nan=1e30, posinf=1e30, neginf=-1e30)
        return [theirs, drawn.std(), drawn.mean(), np.abs(drawn).max(), _cosine(real), ours]

    def _constant_phrase(self) -> str:
        fixed = self._fixed[0]
        wrong = np.flatnonzero(~fixed.held(self._port))
        if not len(wrong):
            return "{:.0f} of the reference's {:.0f} constant elements"
        index = tuple(int(axis[wrong[0]]) for axis in fixed.where)
        return (
            f"{self._port[index]:.9g} at {list(index)} in the port, where the reference always has "
            f"{fixed.values[wrong[0]]:.9g}"
        )


def _real(tensor: np.ndarray) -> np.ndarray:
    tensor = np.atleast_1d(tensor)
    if np.iscomplexobj(tensor):
        return np.stack([tensor.real, tensor.imag], axis=-1)
    return tensor if tensor.dtype.kind == "f" else tensor.astype(np.float64)


def _cosine(tensor: np.ndarray) -> float:
    """The mean |cosine| between a few of the rows or columns, whichever are longer. It is 0 if they are orthogonal."""
    matrix = tensor.reshape(-1, tensor.shape[-1])
    vectors = (matrix if len(matrix) <= matrix.shape[1] else matrix.T)[:_MOST_VECTORS].astype(np.float64)
    with np.errstate(all="ignore"):
        units = np.nan_to_num(vectors / np.linalg.norm(vectors, axis=1, keepdims=True))
    cosines = np.abs(units @ units.T)[np.triu_indices(len(units), 1)]
    return float(cosines.mean()) if cosines.size else 0.0
