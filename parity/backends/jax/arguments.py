"""The flat list of arguments that a traced port takes: its variables, the input arrays, and a key."""

import functools
from typing import Any

import jax
import numpy as np

from parity.backends.jax.adapter import Adapter, Path
from parity.core.backend import Narrowing
from parity.core.case import Arrays, Case
from parity.core.flows import Role, Value
from parity.core.memory import Spare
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
        key = precision, half, numerics.device
        if self._moved.weights is not case.weights or key not in self._moved:
            self._moved.turn_to(case.weights, alone=True)
            variables = self._variables(case.weights, precision, half)
            self._moved.weights, self._moved[key] = case.weights, variables
        values = {**self._moved[key], **{path: precision.cast(x) for path, x in case.carried.items()}}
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

    def _variables(self, weights: Arrays, precision: Precision, half: Half | None) -> dict[Path, Any]:
        """In half precision, each has the type that the converter gives it, or that the port holds it in."""
        moved = dict(self._transfer.forward(weights, half or precision))

        def typed(path: Path, own: Any) -> Any:
            value = moved.pop(path, own)
            if not is_inexact(value) or not half:
                return precision.cast(value)
            if half.imposed and path in self._transfer.sources and not (self.uses_half or self._is_converted):
                return half.precision.cast(value)
            return (Precision.half_named((value if self._is_converted else own).dtype) or precision).cast(value)

        return {path: _placed(typed(path, own)) for path, own in self._adapter.values.items()}


def _placed(value: Any) -> Any:
    is_large = isinstance(value, np.ndarray) and value.size > _LARGE
    return jax.device_put(value).block_until_ready() if is_large else value
