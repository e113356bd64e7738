"""Records the flow of a torch call: every operator, with its operands, its results and its line."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import torch

from parity.backends.torch.insides import INSIDES
from parity.backends.torch.watching import current_site, is_plain
from parity.core.arrays import snapshot, to_numpy
from parity.core.branches import Site
from parity.core.flows import Flow, Operation, Role, Value, computed_from
from parity.core.numerics import is_rounded

_MOVING = {"clone", "copy", "_to_copy", "_unsafe_view", "stack", "repeat", "flip", "roll", "lift_fresh"}
_MOVING |= {"constant_pad_nd", "repeat_interleave", "index_select"}
_SHAPE_ONLY = {"empty_like", "zeros_like", "ones_like", "full_like", "new_zeros", "new_ones", "new_full", "new_empty"}


class Recorder:
    """Is shown each operator. With `constants_only`, it keeps the elements of no other value."""

    def __init__(self, where: Callable[[], str], *, constants_only: bool = False) -> None:
        self.flow = Flow()
        self.is_backward = False
        self._where, self._constants_only = where, constants_only
        self._memory: dict[int, tuple[torch.Tensor, Value]] = {}  # by address. A tensor is held to keep its address.
        self._values: dict[tuple[Any, ...], Value] = {}
        self._site: Site | None = None

    def start(self, tensors: Mapping[str, tuple[torch.Tensor, Role]]) -> None:
        """Tells it of the weights, the buffers and the inputs, by name."""
        for name, (tensor, role) in tensors.items():
            if is_plain(tensor) and tensor.numel():
                rounded = frozenset([name] if not role and is_rounded(to_numpy(tensor)) else ())
                self._hold(tensor, Value(None, role, () if role.is_activation else (name,), rounded))

    def operands(self, operator: Any, args: Sequence[Any]) -> list[Value]:
        """To be called before the operator, which may overwrite them."""
        self._site = None if self.is_backward else current_site()
        is_blind = self.is_backward or _name(operator) in _SHAPE_ONLY
        return [] if is_blind else [self._value(tensor) for tensor in _tensors(args)]

    def add(self, operator: Any, args: Sequence[Any], operands: list[Value], result: Any) -> None:
        name = _name(operator)
        if self.is_backward:
            self.flow.gradients += [snapshot(x) for x in _tensors([result]) if x.is_floating_point()]
            return
        if name in INSIDES and not self._constants_only:
            INSIDES[name](self._step, *args)
        if "empty" in name:  # what its memory held before would be taken for a constant, and differ from run to run
            for tensor in _tensors([result]):
                tensor.zero_()
        else:
            is_random = torch.Tag.nondeterministic_seeded in operator.tags
            sources = [Value(None, Role.INDEX)] if is_random else operands
            self._record(name, operands, sources, result, moves=operator.is_view or name in _MOVING)

    def _step(self, name: str, result: torch.Tensor, *tensors: torch.Tensor) -> torch.Tensor:
        operands = [self._value(tensor) for tensor in _tensors(tensors)]
        self._record(name, operands, operands, result, moves=False)
        self.flow.operations[-1].is_inner = True
        return result

    def _record(self, name: str, operands: list[Value], sources: list[Value], result: Any, *, moves: bool) -> None:
        results = []
        for tensor in _tensors([result]):
            value = computed_from(sources, None)
            value.array, value.narrow = self._elements(tensor, value.role), _is_narrow(tensor)
            self._hold(tensor, value)
            self._values[_identity(tensor)] = value
            results.append(value)
        self.flow.operations.append(Operation(name, operands, results, self._site, self._where(), moves))

    def _value(self, tensor: torch.Tensor) -> Value:
        """The value that an earlier operator gave, unless the tensor is new or has been written to since."""
        known, held = self._values.get(_identity(tensor)), self._memory.get(tensor.untyped_storage().data_ptr())
        if known and held and held[1].role in known.role and self._is_unchanged(known, tensor):
            return known
        value = computed_from([held[1]] if held else [], None)
        value.array, value.narrow = self._elements(tensor, value.role), _is_narrow(tensor)
        if not held and value.array is not None and is_rounded(value.array):
            value.rounded = frozenset([f"at {self._site}" if self._site else "outside its modules"])
        self._hold(tensor, value)
        self._values[_identity(tensor)] = value
        return value

    def _is_unchanged(self, value: Value, tensor: torch.Tensor) -> bool:
        is_fixed = value.array is None or value.role is Role.WEIGHT
        return is_fixed or np.array_equal(np.asarray(value.array), snapshot(tensor), equal_nan=True)

    def _elements(self, tensor: torch.Tensor, role: Role) -> np.ndarray | None:
        if role and self._constants_only:
            return None
        return to_numpy(tensor) if role is Role.WEIGHT else snapshot(tensor)

    def _hold(self, tensor: torch.Tensor, value: Value) -> None:
        """All the views of one memory share a role."""
        address = tensor.untyped_storage().data_ptr()
        before = [self._memory[address][1]] if address in self._memory else []
        self._memory[address] = tensor, computed_from([*before, value], None)


def _is_narrow(tensor: torch.Tensor) -> bool:
    return tensor.is_floating_point() and tensor.itemsize < 4


def _identity(tensor: torch.Tensor) -> tuple[Any, ...]:
    return tensor.data_ptr(), tensor.shape, tensor.stride(), tensor.dtype


def _name(operator: Any) -> str:
    return operator.overloadpacket.__name__.removesuffix("_")


def _tensors(values: Sequence[Any]) -> Iterator[torch.Tensor]:
    for value in values:
        for each in value if isinstance(value, list | tuple) else (value,):
            if isinstance(each, torch.Tensor) and is_plain(each) and each.numel():
                yield each
