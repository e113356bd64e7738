"""Cases that vary what the probes leave alone: masks, integers, whole floats, NaN, buffers and the size of weights.

Each keeps the shapes of a plain case, so the port is not compiled again for it.
"""

import dataclasses
import functools
from collections.abc import Callable, Collection, Iterator, Mapping
from typing import Any

import jax
import numpy as np

from parity.cases.domains import domain_of
from parity.cases.informant import Informant, accepted, change
from parity.cases.inputs import Floats, Integers, Mask, described, replaced
from parity.core.branches import Branch, Ways
from parity.core.case import Case, Inputs
from parity.core.memory import Remade
from parity.core.numerics import is_inexact
from parity.core.runs import Kind, Run

_HANDLE_NAN = {"isnan", "nan_to_num", "nansum", "nanmedian", "isfinite"}
_NUDGE, _SMOOTH = 1e-3, 0.1  # a smooth function moves by less than this share when an input is nudged
LARGE_WEIGHTS = 10


class Variations:
    """Variations of `base`, a plain case of `spec`. Only those that the reference takes, and feels, are given.

    `port_outputs(case)` runs the port. `felt` says, for each input that was varied, whether the reference felt any.
    """

    def __init__(
        self, reference: Informant, spec: Inputs, base: Case, run: Run, port_outputs: Callable[[Case], Run]
    ) -> None:
        self._reference, self._leaves, self._base, self._run = reference, described(spec), base, run
        self._arrays, self._port_outputs = base.arrays(), port_outputs
        self._generator = np.random.default_rng([base.seed, 8])
        self.felt: dict[str, bool] = {}

    def of_inputs(self) -> Iterator[Case]:
        for name, leaf in self._leaves.items():
            if isinstance(leaf, Floats):
                options = self._floats(leaf, self._arrays[name])
            else:
                self.felt.setdefault(name, False)
                options = self._masks(leaf) if isinstance(leaf, Mask) else self._integers(name, leaf)
            for what, values in (*options, *self._fractions(name, leaf)):
                case = self.with_input(name, values, what)
                if (run := accepted(self._reference, case)) and change(self._run, run):
                    self.felt[name] = True
                    is_finite = all(np.isfinite(y).all() for y in run.of(Kind.OUTPUT).values())
                    yield from [case] if is_finite or not np.isnan(values).any() else []

    def of_state(self, keys: Collection[str]) -> Iterator[Case]:
        """Other values for the constants that the port holds. Masks and tables of indices stay."""
        drawn = {key: new for key in keys if (new := self._constant(self._base.weights[key])) is not None}
        for wanted in [drawn] if len(drawn) < 2 or self._with_state(drawn) else [{key: drawn[key]} for key in drawn]:
            if wanted and (case := self._with_state(wanted)):
                yield case

    def with_weights_times(self, factor: float, keys: Collection[str]) -> Case:
        base = self._base.weights
        weights = Remade(lambda: {key: np.asarray(factor * x) if key in keys else x for key, x in base.items()})
        remark = f"with weights {factor:g} times as large"
        return dataclasses.replace(self._base, weights=weights, gradients=False, extreme=True, remark=remark)

    def with_input(self, name: str, values: np.ndarray, what: str) -> Case:
        values = np.asarray(values, self._arrays[name].dtype)
        has_gradients = self._base.gradients and not (is_inexact(values) and np.isnan(values).any())
        call, remark = replaced(self._base.calls[0], {name: values}), f"with {name} {what}"
        return dataclasses.replace(self._base, calls=(call,), gradients=has_gradients, remark=remark, varied=(name,))

    def past_constants(self, branches: Mapping[Branch, Ways], counters: Collection[str]) -> Iterator[Case]:
        """Integer inputs, and the `counters` among the buffers, on either side of what `branches` compare with."""
        numbers = sorted(
            {int(c) for ways in branches.values() if ways.counts for c in ways.constants if abs(c) < 2**30}
        )
        gaps = sorted({int(ways.gap) + 1 for ways in branches.values() if ways.counts and ways.gap < 2**30})
        for name, leaf in self._leaves.items():
            if isinstance(leaf, Integers) and leaf.guessed and not leaf.counts:
                array = self._arrays[name]
                for step in (*(number + 1 - int(array.max()) for number in numbers), *gaps):
                    yield from [self.with_input(name, array + step, f"raised by {step}")] if step > 0 else []
        for key in counters:
            for value in dict.fromkeys(n + step for n in (*numbers, *gaps) for step in (-1, 0, 1) if n + step > 0):
                weights = {**self._base.weights, key: np.full_like(self._base.weights[key], value)}
                yield dataclasses.replace(self._base, weights=weights, remark=f"with {key} at {value}", varied=(key,))

    def _masks(self, leaf: Mask) -> Iterator[tuple[str, np.ndarray]]:
        """Padding goes along the last axis that is longer than 1."""
        axis = max((n for n, size in enumerate(leaf.shape) if size > 1), default=-1)
        shape = leaf.shape or (1,)
        length, rows = shape[axis], (*shape[:axis], 1, *shape[axis:][1:])
        steps = np.arange(length).reshape(length, *[1] * len(shape[axis:][1:]))
        ragged = self._generator.integers(1, max(length, 2), rows)
        ragged.flat[0] = length if ragged.size > 1 else ragged.flat[0]
        holes = self._generator.random(shape) < 0.6
        patterns = {
            "full": steps >= 0,
            "padded on the right": steps < (length + 1) // 2,
            "padded on the left": steps >= length - ragged,
            "ragged": steps < ragged,
            "full of holes": holes | (steps == 0),
            "empty in one row": steps < np.where(np.arange(ragged.size).reshape(rows) == ragged.size - 1, 0, ragged),
        }
        for what, keeps in patterns.items():
            yield what, leaf.holding(np.broadcast_to(keeps, shape).reshape(leaf.shape))

    def _integers(self, name: str, leaf: Integers) -> Iterator[tuple[str, np.ndarray]]:
        """Other values, and some that the code compares with.

        One outside the range must show that it is meant: it turns a branch, or the reference refuses its neighbours.
        """
        array = self._arrays[name]
        for _ in range(3 if leaf.guessed else 1):
            yield "drawn anew", leaf.draw(self._generator)
        some = np.arange(array.size).reshape(array.shape) % 3 == array.size % 2

        @functools.cache
        def partly(value: int) -> Run | None:
            return accepted(self._reference, self.with_input(name, np.where(some, value, array), ""))

        for branch, ways in self._run.branches.items() if np.ndim(leaf.high) == 0 else ():
            for constant in (int(c) for c in ways.constants if ways.counts and c == int(c) and abs(c) < 2**31):
                is_inside = leaf.low < constant + 1 < leaf.high + 1
                if is_inside and not leaf.order:
                    near = np.clip(constant + self._generator.integers(-1, 2, array.shape), leaf.low, leaf.high - 1)
                    yield f"around {constant}", np.where(some, constant, near)
                elif leaf.guessed and np.can_cast(np.min_scalar_type(constant), array.dtype):
                    if not (run := partly(constant)):
                        continue
                    turns = not ways.reached and ways.joined(run.branches.get(branch, ways)).reached
                    if turns or not (partly(constant - 1) or partly(constant + 1)):
                        yield f"partly {constant}", np.where(some, constant, array)

    def _floats(self, leaf: Floats, array: np.ndarray) -> Iterator[tuple[str, np.ndarray]]:
        if leaf.form or array.dtype.kind != "f":
            return
        if self._run.operators & _HANDLE_NAN and array.size > 1:
            yield "partly NaN", np.where(np.arange(array.size).reshape(array.shape) % 5 == 1, np.nan, array)
        compared = {c for ways in self._run.branches.values() for c in ways.constants}
        if exact := sorted(c for c in compared if leaf.low < c < leaf.high and 0 < abs(c) < 1e6 and np.float32(c) == c):
            places = self._generator.permutation(array.size).reshape(array.shape)
            yield (
                "at the thresholds in the code",
                np.where(places < len(exact), np.take(exact, places, mode="clip"), array),
            )

    def _fractions(self, name: str, leaf: Any) -> Iterator[tuple[str, np.ndarray]]:
        """Floats that happen to be whole may be a state or a weight. They are if both sides are smooth in them."""
        array = self._arrays[name]
        if isinstance(leaf, Floats) or leaf.example is None or array.dtype.kind != "f" or not np.isfinite(array).all():
            return
        inward = np.where(array == 1, -1, 1) * self._generator.uniform(0.1, 0.9, array.shape)
        nudged = self.with_input(name, array + _NUDGE * inward, "")
        if not (run := accepted(self._reference, nudged)) or not 0 < change(self._run, run) < _SMOOTH:
            return
        if 0 < change(self._port_outputs(self._base), self._port_outputs(nudged)) < _SMOOTH:
            yield "between whole numbers", array + inward
            yield from [] if array.any() else [("drawn anew", self._generator.standard_normal(array.shape))]

    def _constant(self, value: np.ndarray) -> np.ndarray | None:
        if not is_inexact(value) or not np.isfinite(value).all() or np.abs(value).max(initial=0) >= 1e4:
            return None
        is_whole = (value == value.round()).all() and value.size and value.min() != value.max()
        noise = 0.3 * self._generator.standard_normal(value.shape, np.float32)
        return None if is_whole else np.asarray(value * np.exp(noise) if value.any() else np.abs(noise), value.dtype)

    def _with_state(self, values: Mapping[str, np.ndarray]) -> Case | None:
        weights, remark = (
            Remade(lambda: {**self._base.weights, **values}),
            "with other values in its constant buffers and parameters",
        )
        case = dataclasses.replace(self._base, weights=weights, remark=remark, varied=tuple(values))
        return case if accepted(self._reference, case) else None


def with_other_numbers(reference: Informant, base: Case, run: Run, domains: Mapping[str, Any]) -> Case | None:
    """`base` with another value for each plain number or flag among its arguments, where the reference feels that.

    The port is compiled again for it, so all are changed in one case.
    """
    case = base
    for path, value in jax.tree.leaves_with_path(base.calls[0]):
        name = jax.tree_util.keystr(path)[1:]
        for other in _others(value) if domain_of(name, domains) is None else ():
            calls = (replaced(case.calls[0], {name: other}),)
            remark = f"{case.remark}, {name} = {other}" if case.varied else f"with {name} = {other}"
            tried = dataclasses.replace(case, calls=calls, gradients=False, remark=remark, varied=(*case.varied, name))
            if (after := accepted(reference, tried)) and after.of(Kind.OUTPUT).keys() == run.of(Kind.OUTPUT).keys():
                case, run = (tried, after) if change(run, after) else (case, run)
                break
    return case if case.varied else None


def _others(value: Any) -> tuple[Any, ...]:
    if isinstance(value, bool | np.bool_):
        return (not value,)
    if isinstance(value, int | np.integer):
        return value + 3, value + 1, 2 * value, value - 1
    return (0.75 * value + 0.125,) if isinstance(value, float | np.floating) else ()
