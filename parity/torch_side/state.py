"""The tensors that a torch module holds, in and outside its state dict."""

import copy
from collections.abc import Callable

import numpy as np
import torch
from torch import nn

from parity.nests import to_numpy
from parity.runs import Arrays


def private_copy(module: nn.Module) -> nn.Module:
    """A deep copy, also of a module that caches computed tensors, as weight norm does."""
    cached = (value for part in module.modules() for value in vars(part).values() if isinstance(value, torch.Tensor))
    return copy.deepcopy(module, {id(tensor): tensor.detach().clone() for tensor in cached if not tensor.is_leaf})


class State:
    """Takes over `module`'s tensors, so that each run starts from given values, whatever the last run left behind."""

    def __init__(self, module: nn.Module) -> None:
        self._module = module
        stored = {k: v for k, v in module.state_dict(keep_vars=True).items() if isinstance(v, torch.Tensor)}
        attributes = {
            f"{path}.{name}".lstrip("."): value
            for path, part in module.named_modules()
            for name, value in vars(part).items()
            if isinstance(value, torch.Tensor) and value.is_leaf
        }
        self.tensors: dict[str, torch.Tensor] = {}
        self.aliases: dict[str, str] = {}
        first: dict[int, str] = {}
        for key, tensor in (stored | dict(module.named_buffers()) | attributes).items():
            if first.setdefault(id(tensor), key) == key:
                self.tensors[key] = tensor
            elif key in stored:
                self.aliases[key] = first[id(tensor)]
        values = {key: to_numpy(tensor) for key, tensor in self.tensors.items()}
        self.weights = {key: values[self.aliases.get(key, key)] for key in stored}
        self.unstored = {key: value for key, value in values.items() if key not in stored}
        parameters = {key: tensor for key, tensor in self.tensors.items() if isinstance(tensor, nn.Parameter)}
        self.trainable = {key for key, tensor in parameters.items() if tensor.requires_grad}
        self.frozen = set(parameters) - self.trainable
        self._buffers = [key for key in self.tensors if key in stored and key not in parameters]
        self._attributes = [(part, dict(vars(part)), dict(part._buffers)) for part in module.modules()]

    def load(self, weights: Arrays, convert: Callable[[str, np.ndarray], np.ndarray]) -> None:
        for part, attributes, buffers in self._attributes:
            vars(part).clear()
            vars(part).update(attributes)
            part._buffers.update(buffers)
        for key, tensor in self.tensors.items():
            value = weights[key] if key in weights else self.weights.get(key, self.unstored.get(key))
            assert value is not None
            tensor.grad = None
            tensor.data = torch.tensor(convert(key, value))

    def buffers(self) -> dict[str, np.ndarray]:
        """The stored buffers, as the last call left them."""
        now = dict(self._module.named_buffers(remove_duplicate=False))
        return {key: to_numpy(now[key]) for key in self._buffers if key in now}

    def take_gradients(self) -> dict[str, np.ndarray]:
        found = {}
        for key, tensor in self.tensors.items():
            if key in self.trainable:
                found[key] = (torch.zeros_like(tensor) if tensor.grad is None else tensor.grad).numpy(force=True)
                tensor.grad = None
        return found
