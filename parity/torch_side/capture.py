"""Watches the submodules of a torch call through its hooks."""

from collections import Counter
from collections.abc import Container
from typing import Any

import numpy as np
import torch

from parity.nests import named_leaves, to_numpy
from parity.runs import Kind, Slot


def is_float_tensor(value: Any) -> bool:
    return isinstance(value, torch.Tensor) and (value.is_floating_point() or value.is_complex())


class Capture:
    """Keeps the outputs of the modules in `paths`, and knows which module is running."""

    def __init__(self, paths: Container[str]) -> None:
        self.paths = paths
        self.tensors: dict[Slot, np.ndarray] = {}
        self.calls: Counter[str] = Counter()
        self.stack: list[str] = [""]

    def where(self) -> str:
        return self.stack[-1]

    def enter(self, path: str, args: Any, kwargs: Any) -> Any:
        """A forward pre-hook: it may return other arguments."""
        self.stack.append(path)

    def leave(self, path: str, output: Any) -> Any:
        """A forward hook: it may return another output."""
        self.stack.pop()
        if path in self.paths:
            leaves = [leaf for _, leaf in named_leaves(output) if is_float_tensor(leaf)]
            for number, leaf in enumerate(leaves):
                self.tensors[Slot(Kind.LAYER, path, self.calls[path], number)] = to_numpy(leaf)
        self.calls[path] += 1

    def losses(self) -> list[torch.Tensor]:
        """Terms to add to the loss whose gradient is taken."""
        return []

    def finish(self) -> None:
        """Called after the backward pass."""
