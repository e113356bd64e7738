"""Sees where uniform numbers are compared with a constant, as in `torch.rand([]) < 0.1` or `floor(keep + rand)`.

Such a draw is a mask, and the constant is its rate. Random numbers would seldom fall between that rate and a port's
slightly different one, so most of them are moved right beside it, on either side.
"""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch

from parity.backends.torch.dispatch import described

_COMPARING = frozenset({"lt", "le", "gt", "ge"})
# For each operator with a number c, how it changes the slope and the offset of a line.
_LINEAR: dict[str, Callable[[float, float, float], tuple[float, float]]] = {
    "add": lambda slope, offset, c: (slope, offset + c),
    "sub": lambda slope, offset, c: (slope, offset - c),
    "rsub": lambda slope, offset, c: (-slope, c - offset),
    "mul": lambda slope, offset, c: (slope * c, offset * c),
}
_HARMLESS = frozenset({"detach", "alias"})


class _Line(NamedTuple):
    """A tensor that holds `slope * u + offset`, for the numbers u of the draw `number`."""

    number: int
    tensor: torch.Tensor
    slope: float
    offset: float


class Thresholds:
    """`found(number, rate)` is told of each threshold, and returns the numbers that the draw is to have instead."""

    def __init__(self, found: Callable[[int, float], np.ndarray | None]) -> None:
        self._found = found
        self._lines: dict[int, _Line] = {}  # by the address of the tensor's memory

    def watch(self, number: int, tensor: torch.Tensor, slope: float, offset: float) -> None:
        if tensor.numel() and tensor.is_floating_point():
            self._lines[tensor.data_ptr()] = _Line(number, tensor, slope, offset)

    def before(self, operator: Any, args: Sequence[Any], kwargs: Any) -> Callable[[Any], None] | None:
        """Looks at an operator that is about to run. It may return a function that wants to see the result."""
        if not self._lines:
            return None
        operands = [x for arg in (*args, *kwargs.values()) for x in (arg if isinstance(arg, list) else (arg,))]
        lines = [line for x in operands if (line := self._line_of(x))]
        name = described(operator).name
        if not lines or name in _HARMLESS or operator.is_view:
            return None
        line, constant = lines[0], _constant(args[1]) if len(args) == 2 and not kwargs else None
        is_whole = len(lines) == 1 and self._line_of(args[0]) is line and args[0].numel() == line.tensor.numel()
        if is_whole and name in _LINEAR and constant is not None:
            moved = _LINEAR[name](line.slope, line.offset, constant)
            return lambda result: self.watch(line.number, result, *moved) if result.shape == line.tensor.shape else None
        if is_whole and name == "floor" and abs(line.slope) == 1:
            constant = float(np.ceil(line.offset + min(line.slope, 0)))
        if is_whole and name in (*_COMPARING, "floor") and constant is not None and line.slope:
            self._move(line.number, (constant - line.offset) / line.slope)
        used = {line.number for line in lines}  # once they have been used, a draw's numbers must stay
        self._lines = {address: line for address, line in self._lines.items() if line.number not in used}
        return None

    def _move(self, number: int, rate: float) -> None:
        variate = self._found(number, round(rate, 7)) if 1e-5 < rate < 1 - 1e-5 else None
        for line in self._lines.values() if variate is not None else ():
            if line.number == number:
                line.tensor.copy_(torch.tensor(variate, dtype=torch.float64) * line.slope + line.offset)

    def _line_of(self, value: Any) -> _Line | None:
        is_dense = isinstance(value, torch.Tensor) and value.layout == torch.strided and not value.is_nested
        return self._lines.get(value.untyped_storage().data_ptr()) if is_dense else None


def _constant(value: Any) -> float | None:
    is_single = isinstance(value, torch.Tensor) and value.ndim == 0 and not value.is_complex()
    return float(value) if is_single or isinstance(value, int | float) else None
