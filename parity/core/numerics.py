"""The number types in which a case is run and judged."""

import functools
from dataclasses import dataclass
from enum import Enum
from typing import Any

import ml_dtypes
import numpy as np


class Precision(Enum):
    """A real type and its complex one. Float64 shows whether the mathematics agrees, and float32 the stability."""

    FLOAT64 = (np.float64, np.complex128)
    FLOAT32 = (np.float32, np.complex64)
    BFLOAT16 = (ml_dtypes.bfloat16, np.complex64)
    FLOAT16 = (np.float16, np.complex64)

    def __str__(self) -> str:
        return self.name.lower()

    @functools.cached_property
    def epsilon(self) -> float:
        return float(ml_dtypes.finfo(self.value[0]).eps)

    @functools.cached_property
    def tiny(self) -> float:
        """The smallest normal number."""
        return float(ml_dtypes.finfo(self.value[0]).tiny)

    @property
    def is_half(self) -> bool:
        return self in (Precision.BFLOAT16, Precision.FLOAT16)

    @property
    def carrier(self) -> "Precision":
        """The type of all that a run in this precision does not hold in half precision."""
        return Precision.FLOAT32 if self.is_half else self

    @classmethod
    def half_named(cls, dtype: Any) -> "Precision | None":
        """The half-precision type that a dtype of NumPy's, JAX's or torch's is, if it is one."""
        return {"bfloat16": cls.BFLOAT16, "float16": cls.FLOAT16}.get(str(dtype).removeprefix("torch."))

    def rounded(self, array: np.ndarray) -> np.ndarray:
        """`array` in its own type, with the nearest numbers that this one holds. It is not copied if it has those."""
        if array.dtype.kind != "f":
            return array
        with np.errstate(over="ignore"):
            result = np.asarray(self.cast(array), array.dtype)
        return array if np.array_equal(result, array) else result

    def cast(self, array: np.ndarray) -> np.ndarray:
        """`array` in this precision. Integers and booleans stay as they are."""
        return np.asarray(array, self._value_[array.dtype.kind == "c"]) if is_inexact(array) else array


@dataclass(frozen=True)
class Half:
    """How the reference really runs, if that is in half precision.

    Attributes:
        weights: The keys of the tensors that it holds in that type. `inputs` names the inputs that it takes in it.
        imposed: Whether it is a float32 module that the user asked to have run in that type.
        autocast: Whether it needs autocast to run at all, since some of its tensors stay in float32.
    """

    precision: Precision
    weights: frozenset[str] = frozenset()
    inputs: frozenset[str] = frozenset()
    imposed: bool = False
    autocast: bool = False

    def of_weight(self, key: str) -> Precision:
        return self.precision if key in self.weights else Precision.FLOAT32

    def of_input(self, name: str) -> Precision:
        """An input of a later call has the type that it has in the first."""
        return self.precision if name.rpartition(", ")[2] in self.inputs else Precision.FLOAT32


@dataclass(frozen=True)
class Numerics:
    """How the port runs a case, and what it is held to.

    Attributes:
        precision: The type that the port is given.
        standard: The run of the reference whose rounding sets the allowance.
        device: The JAX platform on which the port runs, such as "cpu". By default it is JAX's own choice.
        half: For a half-precision type, which weights and inputs have it.
        pinned: Whether matrix products are pinned to full precision.
    """

    precision: Precision
    standard: Precision
    device: str | None = None
    half: Half | None = None
    pinned: bool = True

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
