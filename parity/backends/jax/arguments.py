"""The flat list of arguments that a traced port takes: its variables, the input arrays, and a key."""

import functools
from typing import Any

import jax
import numpy as np

from parity.backends.jax.adapter import Adapter, Path
from parity.backends.jax.compact import Compact
from parity.core.backend import Narrowing
from parity.core.case import Arrays, Case
from parity.core.flows import Role, Value
from parity.core.memory import Spare, is_large
from parity.core.numerics import Half, Numerics, Precision, is_inexact, is_rounded
from parity.core.runs import owner_of
from parity.core.words import dotted
from parity.matching.transfer import Transfer

_LARGE = 2**14  # elements. A larger array is put on the device once, and not at each run.


class Arguments:
    """Gives the port in `adapter` the weights of each case. If `is_converted`, `transfer` decides their types too."""

    def __init__(self, adapter: Adapter, transfer: Transfer, *, is_converted: bool) -> None:
        self._adapter, self._transfer, self._is_converted = adapter, transfer, is_converted
        self._moved = Spare()  # the variables for the latest weights
        self.uses_half = False  # whether the port has shown that it works in half precision by itself

    def of(self, case: Case, numerics: Numerics) -> list[Any]:
        precision, half = numerics.precision.carrier, numerics.half
        values = self._variables(case.weights, numerics) | {p: precision.cast(x) for p, x in case.carried.items()}
        inputs = ((half.of_input(name) if half else precision).cast(x) for name, x in case.arrays().items())
        return [*(values[path] for path in self._adapter.values), *inputs, jax.random.key(0)]

    def described(self, case: Case) -> list[Value]:
        """What each argument is, for a flow."""
        are_data = (is_inexact(x) and name not in case.discrete for name, x in case.arrays().items())
        inputs = (Value(None, Role.DATA if is_data else Role.INDEX) for is_data in are_data)
        return [*map(self._variable, self._adapter.values), *inputs, Value(None, Role.INDEX)]

    @functools.cached_property
    def has_rounded(self) -> bool:
        """Whether a variable is a constant that was rounded to float32."""
        return any(self._variable(path).rounded for path in self._adapter.values)

    def half_weights(self) -> list[Narrowing]:
        """The first variable that the port holds in half precision, if there is one."""
        for path, value in self._adapter.values.items():
            if half := Precision.half_named(getattr(value, "dtype", None)):
                owner = owner_of(self._transfer.sources.get(path, ("",))[0])
                return [Narrowing(half, f"in its weights, such as {dotted(path)}", owner)]
        return []

    def _variable(self, path: Path) -> Value:
        """A variable that is not filled is a constant, unless none is filled."""
        if not is_inexact(value := self._adapter.values[path]):
            return Value(None, Role.INDEX if path in self._adapter.random else Role.CONSTANT)
        is_weight = self._adapter.trained is None or path in self._adapter.trained
        if path in self._transfer.sources or (not self._transfer.sources and is_weight):
            return Value(None, Role.WEIGHT)
        return Value(None, Role.CONSTANT, rounded=frozenset([dotted(path)] if is_rounded(value) else ()))

    def _variables(self, weights: Arrays, numerics: Numerics) -> dict[Path, Any]:
        """The float32 and the float64 run share one copy of large weights, if it has the same numbers for both."""
        precision, half = numerics.precision.carrier, numerics.half
        is_shared = not half and is_large(weights)
        source = half or (self._transfer.computes_in(weights, precision) if is_shared else precision)
        key = source, precision if half else None, numerics.device
        if self._moved.weights is not weights or key not in self._moved:
            self._moved.turn_to(weights, alone=True)
            moved = dict(self._transfer.forward(weights, source))
            variables = {}
            for path, own in self._adapter.values.items():
                value = moved.pop(path, own)
                variables[path] = _placed(value if is_shared else self._typed(path, value, precision, half))
            self._moved.weights, self._moved[key] = weights, variables
        variables = self._moved[key]
        return {path: self._shared(path, x, precision) for path, x in variables.items()} if is_shared else variables

    def _typed(self, path: Path, value: Any, precision: Precision, half: Half | None) -> Any:
        """In half precision, it has the type that the converter gives it, or that the port holds it in."""
        if not is_inexact(value) or not half:
            return precision.cast(value)
        if half.imposed and path in self._transfer.sources and not (self.uses_half or self._is_converted):
            return half.precision.cast(value)
        own = value if self._is_converted else self._adapter.values[path]
        return (Precision.half_named(own.dtype) or precision).cast(value)

    def _shared(self, path: Path, value: Any, precision: Precision) -> Any:
        if not (isinstance(value, jax.Array) and value.size > _LARGE and value.dtype == np.float32):
            return precision.cast(value)
        return Compact(value) if precision is Precision.FLOAT64 else value


def _placed(value: Any) -> Any:
    is_large = isinstance(value, np.ndarray) and value.size > _LARGE
    return jax.device_put(value).block_until_ready() if is_large else value
