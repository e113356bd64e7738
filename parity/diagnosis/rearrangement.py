"""Measures whether all that a deviation does, where it first shows, is to put the same elements in other places."""

import dataclasses
from collections import Counter
from collections.abc import Container, Iterable
from typing import Any

import numpy as np

from parity.backends.torch.capture import Capture
from parity.backends.torch.runner import TorchRunner
from parity.core.arrays import is_float_tensor, snapshot
from parity.core.case import Case
from parity.core.errors import Refused, refusing
from parity.core.numerics import Precision
from parity.core.report import Rearrangement
from parity.core.runs import Kind, Slot
from parity.core.tolerance import allowance, distance, scale_of
from parity.core.trees import named_leaves

_LARGEST = 20_000  # elements; the report holds an index for each


class _Edges(Capture):
    """Also keeps what goes into each layer."""

    def __init__(self, paths: Container[str]) -> None:
        super().__init__(paths)
        self._entered: Counter[str] = Counter()

    def enter(self, path: str, module: Any, args: Any, kwargs: Any) -> None:
        super().enter(path, module, args, kwargs)
        leaves = [leaf for _, leaf in named_leaves((args, kwargs)) if is_float_tensor(leaf) and path in self.paths]
        for number, leaf in enumerate(leaves):
            self.tensors[Slot(Kind.LAYER_INPUT, path, self._entered[path], number)] = snapshot(leaf)
        self._entered[path] += 1


def find_rearrangement(
    patched: TorchRunner, unpatched: TorchRunner, layers: Container[str], cases: Iterable[Case]
) -> Rearrangement | None:
    """`patched` stands for the port, which it was just shown to equal. One permutation must fit all of `cases`."""
    forward = [dataclasses.replace(case, gradients=False) for case in cases]
    try:
        with refusing():
            ours, theirs = (
                [runner.run(case, Precision.FLOAT64, capture=_Edges(layers)).tensors for case in forward]
                for runner in (patched, unpatched)
            )
    except Refused:  # a reference that raises without the patch has no tensor to show
        return None
    for slot, tensor in theirs[0].items():
        if any(slot not in run or run[slot].shape != tensor.shape for run in (*ours, *theirs)):
            return None
        own, other = (np.stack([run[slot].ravel() for run in runs]) for runs in (ours, theirs))
        rounding = allowance(0, scale_of(own), Precision.FLOAT64)
        if distance(own, other) > rounding:
            origins = np.empty(tensor.size, int)
            origins[np.lexsort(other)] = np.lexsort(own)
            fits = tensor.size <= _LARGEST and distance(own[:, origins], other) <= rounding
            return Rearrangement(str(slot), tensor.shape, origins.tolist()) if fits else None
    return None
