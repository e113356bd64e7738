"""Works out from an example what each input is, and which other values the reference takes for it."""

import dataclasses
import math
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from torch import nn

from parity.cases.drawing import CaseSource
from parity.cases.informant import Informant, accepted, change
from parity.cases.inputs import Floats, Integers, Leaf, Mask, replaced
from parity.cases.probes import EXAMPLE, looks_discrete
from parity.core.case import Case, Inputs, call_prefix
from parity.core.numerics import is_inexact
from parity.core.runs import Run
from parity.core.trees import named_leaves

_CHANNELS_FIRST = ("conv", "batchnorm", "instancenorm", "pooling", "padding", "upsampling", "pixelshuffle")
_READ_ONE_TRIANGLE = {"_linalg_eigh", "linalg_cholesky_ex", "cholesky"}  # they take any matrix for a symmetric one
_RANGES = ((0, math.inf), (-1, 1), (0, 1), (1, math.inf), (-math.inf, 0))  # the widest first
_MASKING = -1e9
_LARGEST_INDEX = 2**20


class Example:
    """`specs` describes each of `calls` and its like. Raises `Refused` if the reference does not take the example.

    `given` holds what the user has said of some inputs, by name: a description, or the array itself if it is fixed.
    Unless it `infers`, no other values are wanted, and the reference is not asked about them.
    """

    def __init__(
        self,
        reference: Informant,
        cases: CaseSource,
        calls: Sequence[Inputs],
        given: dict[str, Any],
        *,
        infers: bool = True,
    ) -> None:
        self._reference, self._cases, self._calls = reference, cases, tuple(calls)
        self._case = cases.sequence(calls, EXAMPLE, "eval", 0)
        self._arrays, self._users = self._case.arrays(), reference.users(self._case)
        self._run = reference.glance(self._case)
        floats = [name for name, array in self._arrays.items() if is_inexact(array)]
        written_first = [leaf for _, leaf in named_leaves(tuple(calls[0])) if is_inexact(leaf)][:1]
        self._real = [name for name in floats if not looks_discrete(self._arrays[name])]
        if not self._real and not any(self._tables(name) for name in self._arrays):
            self._real = [name for name, x in calls[0].arrays().items() if written_first and x is written_first[0]]
        leaves = {name: given[name] if name in given else self._describe(name, infers) for name in self._arrays}
        self.specs = self._with(leaves)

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

    def _with(self, leaves: dict[str, Any]) -> tuple[Inputs, ...]:
        """The calls, with the inputs of these names replaced."""
        return tuple(
            replaced(call, {name: leaves.get(call_prefix(number) + name, x) for name, x in call.arrays().items()})
            for number, call in enumerate(self._calls)
        )

    def _try(self, name: str, leaf: Any, probe: str = "normal") -> Run | None:
        case: Case = self._cases.sequence(self._with({name: leaf}), probe, "eval", 0)
        return accepted(self._reference, dataclasses.replace(case, weights=self._case.weights))

    def _tables(self, name: str) -> list[nn.Embedding]:
        return [user for user in self._users[name] if isinstance(user, nn.Embedding)]

    def _describe(self, name: str, infers: bool) -> Leaf | np.ndarray:
        array = self._arrays[name]
        if not array.size or array.dtype.kind not in "biufc":
            return array
        if name in self._real:
            return self._floats(name, array) if infers else Floats(array.shape, example=array)
        if tables := self._tables(name):
            rows = min(table.num_embeddings for table in tables)
            special = (0, rows - 1, *(t.padding_idx for t in tables if t.padding_idx is not None))
            return Integers(array.shape, 0, rows, array.dtype, special, array)
        return (
            array if array.dtype.kind == "c" or not infers else self._mask(name, array) or self._integers(name, array)
        )

    def _floats(self, name: str, array: np.ndarray) -> Floats:
        """The widest domain around the example in which the reference gives no NaN."""
        domains = list(_domains(array, symmetric=not self._run.operators.isdisjoint(_READ_ONE_TRIANGLE)))
        if len(domains) == 1 or not self._try(name, array):  # an example that gives NaN itself rules nothing out
            return domains[0]
        fitting = (leaf for leaf in domains if self._try(name, leaf) and self._try(name, leaf, "wide"))
        nearly = (leaf for leaf in domains if self._try(name, leaf))
        return next(fitting, None) or next(nearly, domains[0])

    def _mask(self, name: str, array: np.ndarray) -> Mask | None:
        values, counts = np.unique(array, return_counts=True)
        low = values[values <= -1e4] if array.dtype.kind == "f" else values[:0]
        if low.size and len(values) - len(low) <= 1 and not values[len(low) :].any():
            return Mask(array.shape, array.dtype, 0, low[0], array)
        is_listed = array.dtype.kind in "iu" and (array.ndim < 2 and not (values == 1).all())  # labels, or offsets
        if not np.isin(values, (0, 1)).all() or is_listed or (not array.ndim and array.dtype.kind != "b"):
            return None
        kept = int(values[::-1][counts[::-1].argmax()])
        if array.dtype.kind == "f" and not array.any() and self._is_added_to_scores(name, array):
            return Mask(array.shape, array.dtype, 0, _MASKING, array)
        return Mask(array.shape, array.dtype, kept, 1 - kept, array)

    def _is_added_to_scores(self, name: str, zeros: np.ndarray) -> bool:
        """Then a very low number in it masks, and a still lower one does no more."""
        last = (np.arange(zeros.shape[-1]) == zeros.shape[-1] - 1) + zeros
        low, lower = (self._try(name, (last * factor * _MASKING).astype(zeros.dtype)) for factor in (1, 2))
        has_softmax = any("softmax" in operator for operator in self._run.operators)
        negated = self._try(name, (-last * _MASKING).astype(zeros.dtype))
        return bool(has_softmax and low and lower and negated and not change(low, lower) and change(low, negated))

    def _integers(self, name: str, array: np.ndarray) -> Integers | np.ndarray:
        usual = array[array >= 0] if array.min() < -1 < array.max() and len(np.unique(array[array < 0])) == 1 else array
        if not np.isfinite(array).all() or np.abs(array).max() > 2**31:
            return array
        low, top = int(min(usual.min(), 0)), int(usual.max())
        leaf = Integers(array.shape, low, top + 1, array.dtype, (), array, _order(array), guessed=True)
        if leaf.order == "permutation" or (leaf.order == "rising" and not array[..., 0].any()):
            return leaf
        others = [((other, n), size) for other, x in self._arrays.items() for n, size in enumerate(x.shape) if n]
        fitting = sorted((size, axis) for axis, size in others if size >= top and axis[0] != name)
        largest = self._largest(name, array, top)
        may_be_lengths = array.ndim == 1 and array.min() >= 1 and fitting and leaf.order != "consecutive"
        if may_be_lengths and (largest is None or largest == fitting[0][0]):
            return dataclasses.replace(leaf, low=1, high=fitting[0][0] + 1, counts=fitting[0][1])
        if largest is None:  # it takes any, as with time steps
            return dataclasses.replace(
                leaf, low=min(int(usual.min()), 1), high=min(max(2 * top + 2, 16), _limit(array))
            )
        return dataclasses.replace(leaf, high=largest + 1)

    def _largest(self, name: str, array: np.ndarray, top: int) -> int | None:
        """The largest value that the reference takes in place of the example's largest, if there is one."""

        def takes(value: int) -> bool:
            return bool(self._try(name, np.where(array == top, value, array).astype(array.dtype)))

        taken, refused = top, 2 * top + 2
        while takes(refused := min(refused, _limit(array))):
            if refused > 8 * top + 1000 or refused == _limit(array):
                return None
            taken, refused = refused, 8 * refused
        while refused - taken > 1:
            middle = (taken + refused) // 2
            taken, refused = (middle, refused) if takes(middle) else (taken, middle)
        return taken


def _limit(array: np.ndarray) -> int:
    return int(np.iinfo(array.dtype).max) if array.dtype.kind in "iu" else _LARGEST_INDEX**2


def _domains(array: np.ndarray, *, symmetric: bool) -> Iterator[Floats]:
    """Those that hold the example, the widest first. With `symmetric`, a symmetric example stays so."""
    free = Floats(array.shape, example=array)
    if array.dtype.kind == "c" or not np.isfinite(array).any():
        yield free
        return
    is_square = array.ndim > 1 and array.shape[-1] == array.shape[-2] > 1 and np.isfinite(array).all()
    is_symmetric = is_square and np.allclose(array, array.mT)
    if not (is_symmetric and symmetric):
        yield free
        finite = array[np.isfinite(array)]
        for low, high in (bounds for bounds in _RANGES if bounds[0] <= finite.min() and finite.max() <= bounds[1]):
            yield dataclasses.replace(free, low=low, high=high)
    if is_symmetric:
        yield dataclasses.replace(free, form="symmetric")
        if (np.linalg.eigvalsh(array) > 0).all():
            yield dataclasses.replace(free, form="positive definite")
    yield dataclasses.replace(free, form="like the example")


def _order(array: np.ndarray) -> Any:
    if not array.ndim or array.shape[-1] < 2:
        return ""
    steps = np.diff(array.astype(np.int64))
    if (steps == 1).all():
        return "consecutive"
    if array.shape[-1] > 3 and (np.sort(array) == np.arange(array.shape[-1])).all():
        return "permutation"
    if (steps >= 0).all() and steps.any() and array.min() >= 0:
        return "rising"
    return "falling" if (steps <= 0).all() and steps.any() and array.min() >= 1 else ""
