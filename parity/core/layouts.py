"""The ways in which two arrays can hold the same elements, such as `[B, C, L]` and `[B, L, C]`."""

import functools
import itertools
import math
from typing import NamedTuple

import numpy as np

Shape = tuple[int, ...]
_MOST_AXES = 6


class Layout(NamedTuple):
    """Reshape to `split`, permute by `axes`, reshape to `target`."""

    source: Shape
    split: Shape
    axes: tuple[int, ...]
    target: Shape

    def apply(self, array: np.ndarray) -> np.ndarray:
        return array.reshape(self.split).transpose(self.axes).reshape(self.target)

    @property
    def keeps_axes(self) -> bool:
        """Whether it only permutes, merges and splits axes. Where none does, `layouts` gives a plain reshape."""
        permuted = [self.split[axis] for axis in self.axes]
        return _cuts(self.source) - {1} <= _cuts(self.split) and _cuts(self.target) - {1} <= _cuts(permuted)

    def inverse(self) -> "Layout":
        permuted = tuple(self.split[axis] for axis in self.axes)
        return Layout(self.target, permuted, tuple(np.argsort(self.axes).tolist()), self.source)


@functools.cache
def layouts(source: Shape, target: Shape) -> tuple[Layout, ...]:
    """Every way to get `target` from `source` by permuting and merging or splitting axes, the plainest first."""
    if math.prod(source) != math.prod(target):
        return ()
    long, short = (tuple(size for size in shape if size != 1) for shape in (source, target))
    if len(long) < len(short):
        return tuple(layout.inverse() for layout in layouts(target, source))
    cuts = _cuts(short)
    orders = itertools.permutations(range(len(long))) if len(long) <= _MOST_AXES else ()
    found = tuple(Layout(source, long, axes, target) for axes in orders if cuts <= _cuts([long[i] for i in axes]))
    return found or (Layout(source, long, tuple(range(len(long))), target),)


def _cuts(shape: Shape | list[int]) -> set[int]:
    return set(itertools.accumulate(shape, lambda size, axis: size * axis))
