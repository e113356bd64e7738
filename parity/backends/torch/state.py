"""The tensors and attributes that a torch module holds, in and outside its state dict."""

import collections
import copy
from collections.abc import Callable, Container
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import nn

from parity.core.arrays import snapshot, to_numpy, to_torch
from parity.core.case import Arrays
from parity.core.memory import Spare, is_large
from parity.core.numerics import Precision
from parity.weights_transfer import describe

_LARGE = 2**14  # elements. A smaller parameter is always copied and compared.
_CONTAINERS = (list, dict, set, collections.deque, collections.defaultdict)
_TORCHS_OWN = frozenset(vars(nn.Module()))


class _Loaded(NamedTuple):
    """A parameter's `value`, the tensor made of it, and a small one's bytes."""

    value: np.ndarray
    filled: torch.Tensor
    content: bytes | None


class State:
    """Takes over `module`'s tensors, so that each run starts from given values, whatever the last run left behind."""

    def __init__(self, module: nn.Module) -> None:
        self._module = module
        source, self.types, self.aliases = describe(module)
        stored = {k: v for k, v in module.state_dict(keep_vars=True).items() if isinstance(v, torch.Tensor)}
        attributes = {
            f"{path}.{name}".lstrip("."): value
            for path, part in module.named_modules()
            for name, value in vars(part).items()
            if isinstance(value, torch.Tensor) and value.is_leaf
        }
        known = {id(tensor) for tensor in stored.values()}
        outside = {id(t): (k, t) for k, t in (dict(module.named_buffers()) | attributes).items() if id(t) not in known}
        self._stored = stored
        self.tensors = {key: tensor for key, tensor in stored.items() if key not in self.aliases}
        self.tensors |= dict(outside.values())
        values = {key: _kept(source.get(key, tensor), tensor) for key, tensor in self.tensors.items()}
        halves = {key: Precision.half_named(tensor.dtype) for key, tensor in (self.tensors | stored).items()}
        self.halves = {key: half for key, half in halves.items() if half}
        self.weights = {key: values[self.aliases.get(key, key)] for key in stored}
        self.unstored = {key: value for key, value in values.items() if key not in stored}
        ids = {id(parameter) for parameter in module.parameters()}
        parameters = {key: tensor for key, tensor in self.tensors.items() if id(tensor) in ids}
        self.trainable = {key for key, tensor in parameters.items() if tensor.requires_grad}
        self.frozen = set(parameters) - self.trainable
        self._saved = [(vars(part), dict(vars(part)), _containers(part), _slots(part)) for part in module.modules()]
        self._loaded: dict[str, _Loaded] = {}  # of each parameter
        self._spare = Spare()  # the same for the latest float64 run, less the parameters that it changed
        self._parameters = parameters.keys()

    def is_trained(self, key: str) -> bool:
        return self.aliases.get(key, key) in self.trainable

    def load(
        self, weights: Arrays, type_of: Callable[[str], Precision], move: Callable[[str, np.ndarray], np.ndarray] | None
    ) -> dict[str, torch.Tensor]:
        """Resets the module, fills each tensor with its value in `type_of(key)`, and returns the tensors.

        `move` changes each value first. Without it, a float64 copy that an earlier run left as it was is used again.
        """
        for own, attributes, containers, slots in self._saved:
            own.clear()
            own.update(attributes)
            for name in containers:  # a call may append to a list that the module holds, so each run gets its own
                own[name] = copy.copy(own[name])
            for held, tensors in slots:
                held.clear()
                held.update(tensors)
        values = {**self.unstored, **self.weights, **weights}
        is_other = weights is not self.weights and is_large(weights) and Precision.FLOAT64 not in map(type_of, values)
        if move or is_other or self._spare.weights is not weights or not self._spare:
            self._spare.turn_to(weights, alone=bool(move))
        self._loaded = {}
        for key, tensor in self.tensors.items():
            value, precision = values[key], type_of(key)
            is_spared = key in self._parameters and precision is Precision.FLOAT64 and not move
            loaded = self._spare.pop(key, None) if is_spared else None
            if loaded is None or loaded.value is not value:
                array = _apart_from(value, move(key, precision.cast(value)) if move else precision.cast(value))
                loaded = _Loaded(value, to_torch(array), array.tobytes() if value.size <= _LARGE else None)
            if key in self._parameters:
                self._loaded[key] = loaded
            filled = loaded.filled
            tensor.grad = None
            tensor.data = filled if tensor.layout == torch.strided else filled.to_sparse(layout=tensor.layout)
        for alias, key in self.aliases.items():
            self._stored[alias].data = self.tensors[key].data
        return self.tensors

    def after_call(self, written: Container[int]) -> dict[str, np.ndarray]:
        """The stored buffers, and the parameters that the call itself changed, such as a codebook's.

        `written` has the address of each memory that an operator wrote to.
        """
        buffers = dict(self._module.named_buffers(remove_duplicate=False))
        found = {key: snapshot(buffers[key]) for key in self.tensors if key in buffers and key in self.weights}
        for key, parameter in self._module.named_parameters():
            if key in self._loaded and not self._is_unchanged(key, parameter, written):
                found[key] = snapshot(parameter)
        return found

    def unload(self, written: Container[int], *, spare: bool) -> None:
        """Frees the parameters' memory. With `spare`, those that are unchanged are kept for the next run."""
        for key, loaded in self._loaded.items():
            tensor, value = self.tensors[key], loaded.value
            if spare and loaded.filled.dtype is torch.float64 and self._is_unchanged(key, tensor, written):
                self._spare[key] = loaded
            if tensor.layout == torch.strided and value.size > _LARGE:
                tensor.data, tensor.grad = to_torch(self.weights.get(key, value)), None
        for alias, key in self.aliases.items():
            self._stored[alias].data = self.tensors[key].data
        self._loaded = {}

    def _is_unchanged(self, key: str, parameter: torch.Tensor, written: Container[int]) -> bool:
        value, filled, content = self._loaded[key]
        is_in_place = parameter.layout == torch.strided and parameter.data_ptr() == filled.data_ptr()
        if is_in_place and content is None and filled.data_ptr() not in written:
            return True
        if is_in_place and content is not None and parameter.shape == filled.shape:
            return bool(to_numpy(parameter).tobytes() == content)
        return np.array_equal(to_numpy(parameter), value.astype(to_numpy(filled).dtype), equal_nan=True)

    def take_gradients(self) -> dict[str, np.ndarray]:
        found = {}
        for key, tensor in self.tensors.items():
            if key in self.trainable:
                found[key] = to_numpy(torch.zeros_like(tensor) if tensor.grad is None else tensor.grad)
                tensor.grad = None
        return found


def copy_in(precision: Precision, value: np.ndarray) -> torch.Tensor:
    """A tensor with memory of its own."""
    return to_torch(_apart_from(value, precision.cast(value)))


def _apart_from(value: np.ndarray, array: np.ndarray) -> np.ndarray:
    return array.copy() if np.may_share_memory(array, value) else array


def _kept(value: Any, tensor: torch.Tensor) -> np.ndarray:
    """A large parameter is not copied, since nothing writes to it."""
    is_shared = isinstance(tensor, nn.Parameter) and tensor.numel() > _LARGE and tensor.itemsize >= 4
    return to_numpy(value) if is_shared else snapshot(value)


def _slots(part: nn.Module) -> list[tuple[dict[str, Any], dict[str, Any]]]:
    """The dicts in which a module keeps its parameters and buffers, each with what it holds now."""
    return [(held, dict(held)) for held in (part._parameters, part._buffers) if isinstance(held, dict)]


def _containers(part: nn.Module) -> list[str]:
    return [name for name, value in vars(part).items() if type(value) in _CONTAINERS and name not in _TORCHS_OWN]
