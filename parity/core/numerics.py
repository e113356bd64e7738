"""The number types in which a case is run and judged."""

from dataclasses import dataclass
from enum import Enum
from typing import Any

import numpy as np


class Precision(Enum):
    """A real type and its complex one. Float64 shows whether the mathematics agrees, and float32 the stability."""

    FLOAT64 = (np.float64, np.complex128)
    FLOAT32 = (np.float32, np.complex64)

    def __str__(self) -> str:
        return self.name.lower()

    @property
    def epsilon(self) -> float:
        return float(np.finfo(self.value[0]).eps)

    def cast(self, array: np.ndarray) -> np.ndarray:
        """`array` in this precision. Integers and booleans stay as they are."""
        return np.asarray(array, self.value[np.iscomplexobj(array)]) if is_inexact(array) else array


@dataclass(frozen=True)
class Numerics:
    """How the port runs a case, and what it is held to.

    Attributes:
        precision: The type that the port is given.
        standard: The run of the reference whose rounding sets the allowance.
        device: The JAX platform on which the port runs, such as "cpu". By default it is JAX's own choice.
    """

    precision: Precision
    standard: Precision
    device: str | None = None

    def __str__(self) -> str:
        return str(self.precision)


FLOAT64 = Numerics(Precision.FLOAT64, Precision.FLOAT64)
FLOAT32 = Numerics(Precision.FLOAT32, Precision.FLOAT32)
BOTH = (FLOAT64, FLOAT32)


def is_inexact(value: Any) -> bool:
    """Whether `value` is a real or complex NumPy array. bfloat16 has kind "V"."""
    return isinstance(value, np.ndarray) and value.dtype.kind in "fcV"


def is_rounded(value: np.ndarray) -> bool:
    """Whether `value` looks rounded to float32 or less: it fits in that, and is not as simple as a mask or a count."""
    if not is_inexact(value) or np.iscomplexobj(value):
        return False
    with np.errstate(over="ignore", invalid="ignore"):
        wide = value.astype(np.float64)
        short = np.frexp(wide)[0] * 16 % 1 == 0 if value.itemsize < 4 else wide == wide.astype(np.float16)
        return not (short | (wide == wide.round())).all() and np.array_equal(wide, wide.astype(np.float32))


def number_kind(array: np.ndarray) -> str:
    """What `array` holds, whatever the width of its type."""
    return {"b": "booleans", "i": "integers", "u": "integers", "c": "complex numbers"}.get(array.dtype.kind, "floats")
