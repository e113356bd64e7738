"""Describes a call's arguments by shape and kind, so that many values can be drawn for each."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np


@dataclass(frozen=True)
class Floats:
    """Any real or complex values or, if `signed` is false, positive ones. The first case uses `example`."""

    shape: tuple[int, ...]
    signed: bool = True
    example: np.ndarray | None = None


@dataclass(frozen=True)
class Integers:
    """Whole numbers in [low, high), with `special` ones more often. The first case uses `example`."""

    shape: tuple[int, ...]
    low: Any
    high: Any
    dtype: Any
    special: tuple[int, ...] = ()
    example: np.ndarray | None = None

    def draw(self, generator: np.random.Generator) -> np.ndarray:
        values = np.asarray(generator.integers(self.low, self.high, self.shape), self.dtype)
        if self.special and self.example is not None:
            rare = generator.random(self.shape) < 0.25
            values = np.where(rare, generator.choice(self.special, self.shape), values).astype(self.dtype)
            np.atleast_2d(values)[..., 0] = np.atleast_2d(self.example)[..., 0]  # so that no row is all padding
        return values


def floats(*shape: int) -> Floats:
    """An array of real numbers, probed at every scale."""
    return Floats(shape)


def positive(*shape: int) -> Floats:
    """An array of positive numbers, probed at every scale."""
    return Floats(shape, signed=False)


def integers(*shape: int, high: int | Sequence[int], low: int = 0, dtype: Any = np.int64) -> Integers:
    """An array of whole numbers in [low, high). `high` may give a bound for each column of the last axis."""
    if np.any(np.asarray(high) <= low):
        raise ValueError(f"high must be above low, got low={low} and high={high}.")
    return Integers(shape, low, high, dtype)


def mask(*shape: int, dtype: Any = np.float32) -> Integers:
    """An array of zeros and ones."""
    return Integers(shape, 0, 2, dtype)
