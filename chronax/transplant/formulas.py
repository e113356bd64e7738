"""How one port variable is computed from source tensors. Each formula also runs backwards, for values and gradients."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping
from itertools import accumulate
from typing import Any, NamedTuple

import numpy as np

Arrays = Mapping[str, np.ndarray]
Layout = Callable[[np.ndarray], np.ndarray]
Shape = tuple[int, ...]


class Piece(NamedTuple):
    """Values for the source tensor `key`, valid at the elements `where` (None: at all of them)."""

    key: str
    value: np.ndarray
    where: np.ndarray | None


class Formula(ABC):
    """A function of source tensors, with a result of `shape`."""

    shape: Shape
    keys: tuple[str, ...]
    partial: bool = False  # Reads only some elements of a source tensor.

    @abstractmethod
    def forward(self, source: Arrays) -> np.ndarray:
        """The result, in the dtype of the source. It may be a view of the source."""

    @abstractmethod
    def backward(self, value: np.ndarray, where: np.ndarray | None, like: Arrays | None) -> Iterator[Piece]:
        """Source values that give `value`. Where many do: none, or with `like` a choice that prefers its values."""

    @abstractmethod
    def pull_back(self, gradient: np.ndarray, source: Arrays) -> Iterator[tuple[str, np.ndarray]]:
        """Terms of the source tensors' gradients, given the result's."""


class Tensor(Formula):
    """A source tensor as it is."""

    def __init__(self, key: str, shape: Shape) -> None:
        self.key, self.keys, self.shape = key, (key,), shape

    def forward(self, source: Arrays) -> np.ndarray:
        return np.asarray(source[self.key])

    def backward(self, value: np.ndarray, where: np.ndarray | None, like: Arrays | None) -> Iterator[Piece]:
        yield Piece(self.key, value, where)

    def pull_back(self, gradient: np.ndarray, source: Arrays) -> Iterator[tuple[str, np.ndarray]]:
        yield self.key, gradient


class Rearranged(Formula):
    """`layout(inner)`, then reshaped to `shape` if given. The layout gives a view: writing to that inverts it."""

    def __init__(self, inner: Formula, layout: Layout, shape: Shape | None = None) -> None:
        probe = np.empty(inner.shape, np.uint8)
        view = layout(probe)
        if probe.size and not (np.may_share_memory(view, probe) and view.flags.writeable):
            raise TypeError(
                f"A layout must return a view of its argument (transpose, flip, slice, split an axis), but the one "
                f"for {inner.keys[0]!r} returns a copy. To merge axes after a transpose, pass `reshape=True`."
            )
        self.inner, self.layout, self.keys = inner, layout, inner.keys
        self.shape = view.shape if shape is None else np.empty(view.shape, np.uint8).reshape(shape).shape
        self.partial = inner.partial or view.size < probe.size
        self._whole = view.size == probe.size

    def forward(self, source: Arrays) -> np.ndarray:
        return self.layout(self.inner.forward(source)).reshape(self.shape)

    def backward(self, value: np.ndarray, where: np.ndarray | None, like: Arrays | None) -> Iterator[Piece]:
        if where is not None or not self._whole:
            where = self._put_back(np.ones(self.shape, bool) if where is None else where)
        return self.inner.backward(self._put_back(value), where, like)

    def pull_back(self, gradient: np.ndarray, source: Arrays) -> Iterator[tuple[str, np.ndarray]]:
        return self.inner.pull_back(self._put_back(gradient), source)

    def _put_back(self, value: np.ndarray) -> np.ndarray:
        result = np.zeros(self.inner.shape, value.dtype)
        view = self.layout(result)
        view[...] = value.reshape(view.shape)
        return result


class Stack(Formula):
    """`parts` along a new leading axis."""

    def __init__(self, parts: list[Formula]) -> None:
        self.parts, self.shape = parts, (len(parts), *parts[0].shape)
        self.keys = tuple(dict.fromkeys(key for part in parts for key in part.keys))
        self.partial = any(part.partial for part in parts)

    def forward(self, source: Arrays) -> np.ndarray:
        return np.stack([part.forward(source) for part in self.parts])

    def backward(self, value: np.ndarray, where: np.ndarray | None, like: Arrays | None) -> Iterator[Piece]:
        for index, part in enumerate(self.parts):
            yield from part.backward(value[index, ...], None if where is None else where[index, ...], like)

    def pull_back(self, gradient: np.ndarray, source: Arrays) -> Iterator[tuple[str, np.ndarray]]:
        for index, part in enumerate(self.parts):
            yield from part.pull_back(gradient[index, ...], source)


class Joined(Formula):
    """`parts` end to end along `axis`."""

    def __init__(self, parts: list[Formula], axis: int = 0) -> None:
        self.parts, self.axis = parts, axis
        *self._cuts, total = accumulate(part.shape[axis] for part in parts)
        self.shape = (*parts[0].shape[:axis], total, *parts[0].shape[axis + 1 :])
        self.keys = tuple(dict.fromkeys(key for part in parts for key in part.keys))
        self.partial = any(part.partial for part in parts)

    def forward(self, source: Arrays) -> np.ndarray:
        return np.concatenate([part.forward(source) for part in self.parts], self.axis)

    def backward(self, value: np.ndarray, where: np.ndarray | None, like: Arrays | None) -> Iterator[Piece]:
        masks = [None] * len(self.parts) if where is None else self._cut(where)
        for part, block, mask in zip(self.parts, self._cut(value), masks, strict=True):
            yield from part.backward(block, mask, like)

    def pull_back(self, gradient: np.ndarray, source: Arrays) -> Iterator[tuple[str, np.ndarray]]:
        for part, block in zip(self.parts, self._cut(gradient), strict=True):
            yield from part.pull_back(block, source)

    def _cut(self, array: np.ndarray) -> list[np.ndarray]:
        return np.split(array, self._cuts, self.axis)


class Parts(Formula):
    """A complex tensor's real and imaginary parts along a new last axis, as `torch.view_as_real` gives them."""

    def __init__(self, inner: Formula) -> None:
        self.inner, self.shape, self.keys, self.partial = inner, (*inner.shape, 2), inner.keys, inner.partial

    def forward(self, source: Arrays) -> np.ndarray:
        value = self.inner.forward(source)
        return np.stack([value.real, value.imag], axis=-1)

    def backward(self, value: np.ndarray, where: np.ndarray | None, like: Arrays | None) -> Iterator[Piece]:
        both = None if where is None else np.asarray(where.all(-1))
        return self.inner.backward(value[..., 0] + 1j * value[..., 1], both, like)

    def pull_back(self, gradient: np.ndarray, source: Arrays) -> Iterator[tuple[str, np.ndarray]]:
        return self.inner.pull_back(gradient[..., 0] + 1j * gradient[..., 1], source)


class Sum(Formula):
    """`first + second`: two biases that the port holds as one."""

    def __init__(self, first: Formula, second: Formula) -> None:
        self.first, self.second = first, second
        self.shape, self.keys = first.shape, first.keys + second.keys
        self.partial = first.partial or second.partial

    def forward(self, source: Arrays) -> np.ndarray:
        return self.first.forward(source) + self.second.forward(source)

    def backward(self, value: np.ndarray, where: np.ndarray | None, like: Arrays | None) -> Iterator[Piece]:
        if like is not None:
            same = self.forward(like).astype(value.dtype) == value
            yield from self.first.backward(np.where(same, self.first.forward(like), value), where, like)
            yield from self.second.backward(np.where(same, self.second.forward(like), 0), where, like)

    def pull_back(self, gradient: np.ndarray, source: Arrays) -> Iterator[tuple[str, np.ndarray]]:
        yield from self.first.pull_back(gradient, source)
        yield from self.second.pull_back(gradient, source)


class WeightNormed(Formula):
    """g · v / ‖v‖, with the norm over the axes along which `g` is broadcast."""

    def __init__(self, g: Formula, v: Formula) -> None:
        self.g, self.v, self.shape, self.keys = g, v, v.shape, g.keys + v.keys
        self.axes = tuple(axis for axis in range(len(v.shape)) if not g.shape or g.shape[axis] == 1)

    def forward(self, source: Arrays) -> np.ndarray:
        g, v = self.g.forward(source), self.v.forward(source)
        return (_wide(v) * (g / self._norm(v))).astype(v.dtype)

    def backward(self, value: np.ndarray, where: np.ndarray | None, like: Arrays | None) -> Iterator[Piece]:
        if like is None:
            return
        g, v = self.g.forward(like), self.v.forward(like)
        if not np.array_equal(self.forward(like).astype(value.dtype), value):
            norm = self._norm(value)
            g, v = norm.reshape(self.g.shape), np.where(norm == 0, v, value)  # A zero v would give 0 / 0.
        yield from self.g.backward(g, None, like)
        yield from self.v.backward(v, where, like)

    def pull_back(self, gradient: np.ndarray, source: Arrays) -> Iterator[tuple[str, np.ndarray]]:
        g, v = self.g.forward(source), self.v.forward(source)
        norm = self._norm(v)
        unit = v / norm
        along = (gradient * unit).sum(self.axes, keepdims=True)
        yield from self.g.pull_back(along.reshape(self.g.shape).astype(gradient.dtype), source)
        yield from self.v.pull_back((g / norm * (gradient - along * unit)).astype(gradient.dtype), source)

    def _norm(self, v: np.ndarray) -> np.ndarray:
        return np.sqrt(np.square(np.abs(_wide(v))).sum(self.axes, keepdims=True))


def rows(inner: Formula, index: int, count: int) -> Formula:
    """Block `index` of `count` equal blocks of rows."""
    size = inner.shape[0] // count
    return span(inner, index * size, (index + 1) * size)


def span(inner: Formula, start: int, stop: int, axis: int = 0) -> Formula:
    """The elements from `start` up to `stop` along `axis`."""
    return Rearranged(inner, lambda array: array[(slice(None),) * axis + (slice(start, stop),)])


def whole(array: np.ndarray) -> np.ndarray:
    """The layout that moves nothing."""
    return array


def _wide(array: np.ndarray) -> Any:
    return array.astype(np.result_type(array.dtype, np.float64))
