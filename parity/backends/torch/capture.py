"""Watches the submodules of a torch call through its hooks."""

from collections import Counter
from collections.abc import Container, Mapping
from typing import Any

import numpy as np
import torch

from parity.core.arrays import is_float_tensor, snapshot
from parity.core.runs import Kind, Slot
from parity.core.trees import map_leaves, named_leaves


class Capture:
    """Keeps the outputs of the modules in `paths`, and knows which module is running.

    A layer's output that has an entry in `disturbances` gets that added to it.
    """

    def __init__(self, paths: Container[str] = (), disturbances: Mapping[Slot, np.ndarray] | None = None) -> None:
        self.paths = paths
        self.tensors: dict[Slot, np.ndarray] = {}
        self.calls: Counter[str] = Counter()
        self.stack: list[str] = [""]
        self.recomputed = False  # whether the backward pass called a module again, as a checkpoint does
        self._disturbances = disturbances or {}

    def where(self) -> str:
        return self.stack[-1]

    def enter(self, path: str, module: torch.nn.Module, args: Any, kwargs: Any) -> Any:
        """A forward pre-hook: it may return other arguments."""
        self.stack.append(path)

    def leave(self, path: str, output: Any) -> Any:
        """A forward hook: it may return another output."""
        self.stack.pop()
        changes = {}
        if path in self.paths:
            with torch._C.DisableTorchFunction():
                leaves = [leaf for _, leaf in named_leaves(output) if is_float_tensor(leaf)]
            for number, leaf in enumerate(leaves):
                self.tensors[slot := Slot(Kind.LAYER, path, self.calls[path], number)] = _kept(leaf)
                if slot in self._disturbances:
                    changes[id(leaf)] = leaf + torch.tensor(self._disturbances[slot], dtype=leaf.dtype)
        self.calls[path] += 1
        return map_leaves(lambda leaf: changes.get(id(leaf), leaf), output) if changes else None

    def losses(self) -> list[torch.Tensor]:
        """Terms to add to the loss whose gradient is taken."""
        return []

    def finish(self) -> None:
        """Called after the backward pass."""


def _kept(tensor: torch.Tensor) -> np.ndarray:
    """A copy, made past the hooks. Only a constant needs them: they may widen it, or put another in its place."""
    with torch._C.DisableTorchFunction():
        if type(tensor) is torch.Tensor and tensor.requires_grad:
            with torch._C._DisableTorchDispatch():
                return snapshot(tensor)
    return snapshot(tensor.detach())
