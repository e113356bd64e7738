"""Large float32 weights in a float64 run. They are held as they are, and the program widens each where it uses it."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import numpy as np


class Compact(NamedTuple):
    """An argument that stands for `array` in float64, in half the memory."""

    array: Any

    @property
    def dtype(self) -> np.dtype:
        return np.dtype(np.float64)


def expanded(argument: Any) -> Any:
    return argument.array.astype(argument.dtype) if isinstance(argument, Compact) else argument


def abstract(argument: Any) -> Any:
    """What a trace takes in the place of `argument`."""
    return jax.ShapeDtypeStruct(argument.array.shape, argument.dtype) if isinstance(argument, Compact) else argument


def held(argument: Any) -> Any:
    """Its numbers, in whichever type they are held."""
    return argument.array if isinstance(argument, Compact) else argument


def compact_size(arguments: Sequence[Any]) -> int:
    """How many numbers a run has to widen."""
    return sum(each.array.size for each in arguments if isinstance(each, Compact))
