"""Pairs values by what they hold. A value's *twin* is a value on the other side that holds the same numbers.

With drawn weights, a few moments of an array identify it in any order of its elements, and however often they are
repeated. That fingerprint only proposes a twin. Whether the elements are in the right places is a second question.
"""

import itertools
import math
from collections.abc import Iterable, Iterator, Sequence
from typing import Generic, NamedTuple, TypeVar

import numpy as np

from parity.core.layouts import layouts

T = TypeVar("T")
_MASKED = -1e4  # each side masks scores with a number of its own, which is at most this
_MOST_LAYOUTS = 120


class Fingerprint(NamedTuple):
    """`scale` is the largest magnitude. The others are the means of the magnitudes and their squares, divided by it."""

    scale: float
    first: float
    second: float


def fingerprint(array: np.ndarray) -> Fingerprint:
    sizes = np.abs(unmasked(array)).ravel()
    if not (scale := float(sizes.max(initial=0))):
        return Fingerprint(0, 0, 0)
    sizes = sizes / scale
    return Fingerprint(scale, float(sizes.mean()), float(sizes @ sizes) / sizes.size)


def is_masked(array: np.ndarray) -> np.ndarray:
    return array <= _MASKED


def unmasked(array: np.ndarray) -> np.ndarray:
    """`array` in double precision, with zeros where it is masked. A NaN counts as a number that nothing else is."""
    if array.dtype.kind == "c":
        return np.nan_to_num(array.astype(np.complex128), nan=math.pi, posinf=0, neginf=0)
    wide = np.asarray(array, np.float64)
    is_usual = not wide.size or (wide.min() > _MASKED and wide.max() < np.inf)
    return wide if is_usual else np.nan_to_num(np.where(wide <= _MASKED, 0, wide), nan=math.pi, posinf=0)


class Twins(Generic[T]):
    """Finds the twins of an array among `entries`. Two numbers are the same within `tolerance` of their size."""

    def __init__(self, entries: Iterable[tuple[T, np.ndarray]], tolerance: float) -> None:
        self._tolerance = tolerance
        self._hold((name, fingerprint(array)) for name, array in entries)

    @classmethod
    def of_prints(cls, entries: Iterable[tuple[T, Sequence[float]]], tolerance: float) -> "Twins[T]":
        """The same for arrays of which only the fingerprints are known."""
        twins = cls((), tolerance)
        twins._hold(entries)
        return twins

    def _hold(self, entries: Iterable[tuple[T, Sequence[float]]]) -> None:
        listed = list(entries)
        self._names = [name for name, _ in listed]
        self._prints = np.array([each for _, each in listed]).reshape(-1, 3)

    def of(self, array: np.ndarray, *, scaled: bool = False) -> list[T]:
        """With `scaled`, a twin may differ by a factor, unless all the elements of `array` have one magnitude."""
        own = np.array(fingerprint(array))
        near = np.abs(self._prints - own) <= self._tolerance * own
        start = scaled and own[1] < 1 - self._tolerance
        return [self._names[number] for number in np.flatnonzero(near[:, int(start) :].all(1))]


def is_plainly(array: np.ndarray, twin: np.ndarray, tolerance: float) -> bool:
    """Whether `array` is `twin` with no more change of layout than their shapes need."""
    theirs = unmasked(twin)
    moved = layouts(array.shape, twin.shape)[0].apply(unmasked(array))
    return bool(np.abs(moved - theirs).max() <= tolerance * np.abs(theirs).max())


def is_arranged_as(array: np.ndarray, twin: np.ndarray, tolerance: float) -> bool:
    """Whether `array` is `twin` in some layout. Along its last axis the order may differ, as a converter may set it."""
    return any(_fits(ours, theirs, tolerance) for ours, theirs in _forms(array, twin))


def _fits(array: np.ndarray, twin: np.ndarray, tolerance: float) -> bool:
    """Up to a factor. No layout may tear an axis apart."""
    ours, theirs = _normalised(array), _normalised(twin)
    moved = (layout.apply(ours) for layout in layouts(array.shape, twin.shape)[:_MOST_LAYOUTS] if layout.keeps_axes)
    return any(min(np.abs(each - theirs).max(), np.abs(each + theirs).max()) <= tolerance for each in moved)


def _forms(array: np.ndarray, twin: np.ndarray) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    yield array, twin
    ours, theirs = (np.abs(unmasked(each)) for each in (array, twin))
    for last, axis in itertools.product(array.shape[-1:], range(twin.ndim)):
        if twin.shape[axis] == last and 1 < last < array.size:
            yield ours.sum(-1), theirs.sum(axis)


def _normalised(array: np.ndarray) -> np.ndarray:
    plain = unmasked(array)
    return plain / (np.abs(plain).max(initial=0) or 1)
