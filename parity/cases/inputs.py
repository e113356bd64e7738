"""Describes a call's arguments by shape and kind, so that many values can be drawn for each.

A *spec* is a call's arguments with these descriptions in place of the arrays. An array that is left in it is fixed.
"""

import dataclasses
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal

import jax
import numpy as np

from parity.core.case import Inputs, Returned
from parity.core.errors import WrongUse

Shape = tuple[int, ...]
Axis = tuple[str, int]  # an input's name, and the number of one of its axes


@dataclass(frozen=True)
class Floats:
    """Real or complex values between `low` and `high`. The first case uses `example`."""

    shape: Shape
    low: float = -math.inf
    high: float = math.inf
    example: np.ndarray | None = None
    form: Literal["", "symmetric", "positive definite", "like the example"] = ""

    @property
    def fits_its_form(self) -> bool:
        is_square = len(self.shape) > 1 and self.shape[-1] == self.shape[-2]
        return is_square or self.form not in ("symmetric", "positive definite")

    def holding(self, values: np.ndarray) -> np.ndarray:
        """Any real `values`, moved into this domain."""
        if self.form == "like the example" and self.example is not None:
            return self.example * (1 + np.tanh(values) / 100)
        if self.form == "positive definite":
            square = values @ values.mT / values.shape[-1]
            return square + np.eye(values.shape[-1]) * (np.abs(square).max() or 1) / 4
        if self.form == "symmetric":
            return (values + values.mT) / math.sqrt(2)
        if math.isfinite(self.high - self.low):
            return self.low + (self.high - self.low) * np.clip((1 + np.tanh(values / 2)) / 2, 1e-3, 1 - 1e-3)
        size = np.where(values == 0, 1, np.abs(values))
        return self.low + size if math.isfinite(self.low) else self.high - size if math.isfinite(self.high) else values


@dataclass(frozen=True)
class Integers:
    """Whole numbers in [low, high), with `special` ones more often. The first case uses `example`.

    Attributes:
        order: What is kept along the last axis.
        guessed: Whether the range was worked out from an example. The probes then keep to `example`, and other values
            get cases of their own.
        counts: The axis whose steps the numbers count, if they are lengths.
    """

    shape: Shape
    low: Any
    high: Any
    dtype: Any
    special: tuple[int, ...] = ()
    example: np.ndarray | None = None
    order: Literal["", "consecutive", "rising", "falling", "permutation"] = ""
    guessed: bool = False
    counts: Axis | None = None

    @property
    def fits_its_form(self) -> bool:
        return np.ndim(self.high) == 0 or len(self.high) in (1, self.shape[-1])

    def draw(self, generator: np.random.Generator) -> np.ndarray:
        values = np.asarray(generator.integers(self.low, self.high, self.shape), self.dtype)
        if self.example is None:
            return values
        if self.order == "consecutive":
            room = max(self.high - int(self.example.max()), 1)
            return (self.example + generator.integers(room > 1, room)).astype(self.dtype)
        if self.order == "permutation":
            return generator.permuted(self.example, axis=-1)
        if self.order:
            values = np.sort(values)[..., :: 1 if self.order == "rising" else -1].copy()
            values[..., 0] = self.example[..., 0]  # offsets start at 0, and sorted lengths at the longest
            return np.maximum.accumulate(values, -1) if self.order == "rising" else np.minimum.accumulate(values, -1)
        if self.special:
            rare = generator.random(self.shape) < 0.25
            values = np.where(rare, generator.choice(self.special, self.shape), values).astype(self.dtype)
            np.atleast_2d(values)[..., 0] = np.atleast_2d(self.example)[..., 0]  # so that no row is all padding
        return values


@dataclass(frozen=True)
class Mask:
    """An array of two values. `kept` is the more common one. The probes use `example`, or else scatter the two."""

    shape: Shape
    dtype: Any
    kept: Any = 1
    dropped: Any = 0
    example: np.ndarray | None = None

    def holding(self, keeps: np.ndarray) -> np.ndarray:
        return np.where(keeps, self.kept, self.dropped).astype(self.dtype)


Leaf = Floats | Integers | Mask


def described(spec: Inputs) -> dict[str, Leaf]:
    """The descriptions in `spec`, by the names of their inputs."""
    leaves = jax.tree.leaves_with_path(spec)
    return {jax.tree_util.keystr(path)[1:]: leaf for path, leaf in leaves if isinstance(leaf, Leaf)}


def plain_names(inputs: Inputs) -> list[str]:
    """The names of all the leaves of a call's arguments, plain numbers too."""
    return [jax.tree_util.keystr(path)[1:] for path, _ in jax.tree.leaves_with_path(inputs)]


def later_calls(then: Any) -> Sequence[Inputs]:
    if not isinstance(then, list | tuple) or isinstance(then, Inputs) or not all(isinstance(c, Inputs) for c in then):
        raise WrongUse(f"then must give a list of parity.call(...), got {then!r:.80}.")
    return then


def replaced(spec: Inputs, leaves: dict[str, Any]) -> Inputs:
    """`spec`, or any inputs, with the leaves of these names replaced."""
    return jax.tree.map_with_path(lambda path, leaf: leaves.get(jax.tree_util.keystr(path)[1:], leaf), spec)


def resized(spec: Inputs, sizes: dict[Axis, int]) -> Inputs:
    """`spec` with new lengths for some axes. Examples are stretched to fit."""
    leaves, new = described(spec), {}
    for name, leaf in leaves.items():
        shape = tuple(sizes.get((name, axis), size) for axis, size in enumerate(leaf.shape))
        example = None if leaf.example is None else _stretched(leaf, leaf.example, shape)
        new[name] = dataclasses.replace(leaf, shape=shape, example=example)
        if isinstance(leaf, Integers) and leaf.counts in sizes and leaf.counts and example is not None:
            length, before = sizes[leaf.counts], leaves[leaf.counts[0]].shape[leaf.counts[1]]
            lengths = np.ceil(example * length / before).astype(leaf.dtype)
            new[name] = dataclasses.replace(leaf, shape=shape, example=lengths, high=length + 1)
    return replaced(spec, new)


def _stretched(leaf: Leaf, example: np.ndarray, shape: Shape) -> np.ndarray:
    """A causal mask stays causal, and consecutive numbers go on counting."""
    grown = example[np.ix_(*(np.arange(new) * old // new for old, new in zip(example.shape, shape, strict=True)))]
    if isinstance(leaf, Integers) and leaf.order == "consecutive":
        return (grown[..., :1] + np.arange(shape[-1])).astype(example.dtype)
    if isinstance(leaf, Mask) and example.ndim > 1 and min(example.shape[-2:]) > 1:
        past, corners = (
            np.tri(*example.shape[-2:], dtype=np.bool_),
            (example.flat[0], example.flat[example.shape[-1] - 1]),
        )
        if corners[0] != corners[1] and (example == np.where(past, *corners)).all():
            return np.broadcast_to(np.where(np.tri(*shape[-2:], dtype=np.bool_), *corners), shape).copy()
    return np.asarray(grown)


def floats(*shape: int, low: float = -math.inf, high: float = math.inf) -> Floats:
    """An array of real numbers between `low` and `high`, probed at every scale."""
    if not low < high:
        raise ValueError(f"high must be above low, got low={low} and high={high}.")
    return Floats(shape, low, high)


def positive(*shape: int) -> Floats:
    """An array of positive numbers, probed at every scale."""
    return Floats(shape, low=0)


def integers(*shape: int, high: int | Sequence[int], low: int = 0, dtype: Any = np.int64) -> Integers:
    """An array of whole numbers in [low, high). `high` may give a bound for each column of the last axis."""
    if np.any(np.asarray(high) <= low):
        raise ValueError(f"high must be above low, got low={low} and high={high}.")
    return Integers(shape, low, high, dtype)


def mask(*shape: int, dtype: Any = np.float32) -> Mask:
    """An array of zeros and ones: scattered, full, padded on either side, and with an empty row."""
    return Mask(shape, dtype)


def call(*args: Any, **kwargs: Any) -> Inputs:
    """The arguments of a later call, for `then=`."""
    return Inputs(args, kwargs)


def returned(*path: int | str) -> Returned:
    """In a later call, what the call before it returned at this path of indices, keys and attributes."""
    if not path:
        raise ValueError("returned needs a path into the result, such as returned(1), or nothing is left to compare.")
    return Returned(path)
