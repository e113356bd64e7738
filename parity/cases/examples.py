"""Works out from one example input which other inputs are valid, by asking the reference."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any, Protocol

import numpy as np
from torch import nn

from parity.cases.drawing import CaseSource
from parity.cases.inputs import Floats, Integers
from parity.cases.probes import EXAMPLE, looks_discrete
from parity.core.case import Case, Inputs
from parity.core.errors import Refused
from parity.core.numerics import is_inexact
from parity.core.trees import named_leaves

_CHANNELS_FIRST = ("conv", "batchnorm", "instancenorm", "pooling", "padding", "upsampling", "pixelshuffle")


class Informant(Protocol):
    """What a live reference tells about a case. Both methods raise `Refused` if it does not take the case."""

    def outputs(self, case: Case) -> Sequence[np.ndarray]: ...

    def users(self, case: Case) -> Mapping[str, Sequence[nn.Module]]:
        """For each input array, the modules that take it unchanged as their first argument."""


class Example:
    """`spec` describes `inputs` and their like. Masks and indices stay, unless a table gives their range."""

    def __init__(self, reference: Informant, cases: CaseSource, inputs: Inputs) -> None:
        self._reference, self._cases, self._inputs = reference, cases, inputs
        self._arrays = inputs.arrays()
        floats = [name for name, array in self._arrays.items() if is_inexact(array)]
        written_first = [leaf for _, leaf in named_leaves(tuple(inputs)) if is_inexact(leaf)][:1]
        self._real = [name for name in floats if not looks_discrete(self._arrays[name])] or [
            name for name in floats if self._arrays[name] is written_first[0]
        ]
        self.kept = [name for name in floats if name not in self._real]
        self._users = reference.users(cases.draw(inputs, EXAMPLE, "eval", 0, gradients=False))
        self._signed = True
        self._signed = self.accepts(self.spec(), "normal") or any((self._arrays[name] < 0).any() for name in self._real)

    @property
    def channels_first(self) -> bool:
        """Whether an input goes, as it is, into a layer that takes channels on axis 1."""
        return any(
            isinstance(user, nn.GroupNorm)
            or any(kind.__module__.endswith(_CHANNELS_FIRST) for kind in type(user).__mro__)
            for name in self._real
            for user in self._users[name]
            if self._arrays[name].ndim > 2
        )

    def spec(self, sizes: dict[tuple[str, int], int] | None = None) -> Inputs:
        """`sizes` gives new lengths to axes, named by their input and number."""

        def describe(name: str, array: np.ndarray) -> Any:
            for axis, length in enumerate(array.shape):
                if size := (sizes or {}).get((name, axis)):
                    array = array.take(np.minimum(np.arange(size), length - 1), axis)
            if name in self._real:
                return Floats(array.shape, self._signed, array)
            if tables := [user for user in self._users[name] if isinstance(user, nn.Embedding)]:
                rows = min(table.num_embeddings for table in tables)
                special = (0, rows - 1, *(t.padding_idx for t in tables if t.padding_idx is not None))
                return Integers(array.shape, 0, rows, array.dtype, special, array)
            return array

        return self._inputs.map_arrays(describe)

    def accepts(self, spec: Inputs, probe: str, mode: str = "eval") -> bool:
        """Whether the reference gives finite or infinite values, but no NaN."""
        try:
            outputs = self._reference.outputs(self._cases.draw(spec, probe, mode, 0, gradients=False))
        except Refused:
            return False
        return not any(np.isnan(output).any() for output in outputs)

    def larger_batch(self) -> Inputs:
        """The example with three samples in place of one, on which a BatchNorm cannot train."""
        return self.spec({(name, 0): 3 for name, array in self._arrays.items() if array.shape[:1] == (1,)})

    def variants(self) -> Iterator[Inputs]:
        """The other shapes that the reference takes: odd lengths for even and even for odd, and axes of size 1."""
        groups = list(self._free_axes())
        others = {axis: _other(self._length(axis)) for group in groups for axis in group}
        batch = dict.fromkeys((axis for group in groups for axis in group if group[0][1] == 0), 1)
        # Cutting a mask or an index array down to one step may leave it invalid.
        steps = dict.fromkeys(others.keys() - batch.keys() if len(self._real) == len(self._arrays) else (), 1)
        for sizes in (others, batch, steps):
            if any(size != self._length(axis) for axis, size in sizes.items()) and self.accepts(
                self.spec(sizes), EXAMPLE
            ):
                yield self.spec(sizes)

    def _length(self, axis: tuple[str, int]) -> int:
        return self._arrays[axis[0]].shape[axis[1]]

    def _free_axes(self) -> Iterator[list[tuple[str, int]]]:
        """Each axis of the main input that can take another length, with the axes that have to follow it."""
        main = next(iter(self._real or self._arrays), None)
        taken: set[tuple[str, int]] = set()
        for number, length in enumerate(self._arrays[main].shape if main else ()):
            assert main
            same = [(name, n) for name, x in self._arrays.items() for n, size in enumerate(x.shape) if size == length]
            # Where another sequence has another length, the two may be related in a way that nothing here can see.
            if (main, number) in taken or any(x.ndim > 2 and length not in x.shape for x in self._arrays.values()):
                continue
            elsewhere = [axis for axis in same if axis[0] != main and axis not in taken]
            in_line = [axis for axis in elsewhere if axis[1] == number]
            for followers in (in_line, elsewhere, same) if in_line else (elsewhere, same):
                group = list(dict.fromkeys([(main, number), *followers]))
                if self.accepts(self.spec(dict.fromkeys(group, _other(length))), EXAMPLE):
                    taken.update(group)
                    yield group
                    break


def _other(length: int) -> int:
    """A length of the other parity, and never 1, which could broadcast against a weight."""
    return length - 1 if length > 2 else length + 1
