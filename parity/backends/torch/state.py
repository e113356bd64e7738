"""The tensors and attributes that a torch module holds, in and outside its state dict."""

import collections
import copy
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import nn

from parity.core.arrays import snapshot, to_numpy
from parity.core.case import Arrays
from parity.weights_transfer import describe

_CONTAINERS = (list, dict, set, collections.deque, collections.defaultdict)
_TORCHS_OWN = frozenset(vars(nn.Module()))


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
        values = {key: snapshot(source.get(key, tensor)) for key, tensor in self.tensors.items()}
        self.weights = {key: values[self.aliases.get(key, key)] for key in stored}
        self.unstored = {key: value for key, value in values.items() if key not in stored}
        ids = {id(parameter) for parameter in module.parameters()}
        parameters = {key: tensor for key, tensor in self.tensors.items() if id(tensor) in ids}
        self.trainable = {key for key, tensor in parameters.items() if tensor.requires_grad}
        self.frozen = set(parameters) - self.trainable
        self._saved = [(part, dict(vars(part)), _slots(part)) for part in module.modules()]
        self._loaded: dict[str, np.ndarray] = {}

    def is_trained(self, key: str) -> bool:
        return self.aliases.get(key, key) in self.trainable

    def load(self, weights: Arrays, convert: Callable[[str, np.ndarray], np.ndarray]) -> dict[str, torch.Tensor]:
        """Resets the module, fills each tensor with `convert(key, its value)`, and returns the tensors."""
        for part, attributes, slots in self._saved:
            vars(part).clear()
            vars(part).update({name: _fresh(name, value) for name, value in attributes.items()})
            for held, tensors in slots:
                held.clear()
                held.update(tensors)
        for key, tensor in self.tensors.items():
            value = weights[key] if key in weights else self.weights.get(key, self.unstored.get(key))
            assert value is not None
            self._loaded[key] = convert(key, value)
            filled = torch.tensor(self._loaded[key])
            tensor.grad = None
            tensor.data = filled if tensor.layout == torch.strided else filled.to_sparse(layout=tensor.layout)
        for alias, key in self.aliases.items():
            self._stored[alias].data = self.tensors[key].data
        return self.tensors

    def after_call(self) -> dict[str, np.ndarray]:
        """The stored buffers, and the parameters that the call itself changed, such as a codebook's."""
        buffers = dict(self._module.named_buffers(remove_duplicate=False))
        found = {key: snapshot(buffers[key]) for key in self.tensors if key in buffers and key in self.weights}
        for key, parameter in self._module.named_parameters():
            if key in self._loaded and not np.array_equal(to_numpy(parameter), self._loaded[key], equal_nan=True):
                found[key] = snapshot(parameter)
        self._loaded = {}
        return found

    def take_gradients(self) -> dict[str, np.ndarray]:
        found = {}
        for key, tensor in self.tensors.items():
            if key in self.trainable:
                found[key] = to_numpy(torch.zeros_like(tensor) if tensor.grad is None else tensor.grad)
                tensor.grad = None
        return found


def _slots(part: nn.Module) -> list[tuple[dict[str, Any], dict[str, Any]]]:
    """The dicts in which a module keeps its parameters and buffers, each with what it holds now."""
    return [(held, dict(held)) for held in (part._parameters, part._buffers) if isinstance(held, dict)]


def _fresh(name: str, value: Any) -> Any:
    """A call may append to a list that the module holds, so each run gets its own."""
    return copy.copy(value) if type(value) in _CONTAINERS and name not in _TORCHS_OWN else value
