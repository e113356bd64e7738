"""Compiles a traced case into one function that returns everything to be compared."""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from parity.backends.jax.compact import expanded
from parity.backends.jax.program import Program
from parity.backends.jax.randomness import is_key
from parity.backends.jax.taps import CALL, read_label
from parity.backends.jax.tracing import Trace
from parity.core.branches import Branch
from parity.core.errors import pass_on, summarize
from parity.core.runs import Kind, Slot

# A `while_loop` can only be differentiated forwards, which takes a pass for each element. This many are affordable.
_MOST_FORWARD_PASSES = 4096


class Results(NamedTuple):
    values: list[Any]  # the trace's results
    taps: list[Any]
    selections: list[Any]
    gradients: dict[int, Any]  # by argument number
    tap_gradients: dict[int, Any]  # by tap number
    branches: list[Any]  # for each, whether it was taken, whether it was not, and its gap


class Executable:
    """Runs `program`, or else `trace` eagerly, and differentiates it with respect to the arguments numbered in `wrt`.

    With `inner`, it also returns each layer's inputs and the gradients at each tap, which locate a fault.
    """

    def __init__(
        self, trace: Trace, program: Program | None, wrt: Sequence[int], inner: bool, jit: Callable[[Any], Any]
    ) -> None:
        self._trace, self._program, self._wrt, self._inner = trace, program, wrt, inner
        self.slots: list[Slot] = []  # one for each of `Results.taps`
        self.branches: list[
            tuple[Branch, bool]
        ] = []  # for each of `Results.branches`, and whether it compares integers
        self.calls: Counter[str] = Counter()
        self.no_gradients: str | None = None
        self._compiled = jit(self._execute) if program else self._execute

    def __call__(self, args: list[Any], variates: list[Any], imposed: list[Any], cotangents: list[Any]) -> Results:
        return jax.tree.map(np.asarray, self._compiled(args, variates, imposed, cotangents))

    def _execute(self, args: list[Any], variates: list[Any], imposed: list[Any], cotangents: list[Any]) -> Results:
        args = list(map(expanded, args))

        def forward(changed: Mapping[int, Any], shifts: Mapping[int, Any]) -> Results:
            return self._forward([changed.get(n, arg) for n, arg in enumerate(args)], variates, imposed, shifts)

        def loss(differentiable: Mapping[int, Any], shifts: Mapping[int, Any]) -> tuple[Any, Results]:
            results = forward(differentiable, shifts)
            pairs = zip(results.values, cotangents, strict=False)
            terms = [(y * c).sum().real for y, c in pairs if y is not None and jnp.issubdtype(y.dtype, jnp.inexact)]
            return sum(terms, jnp.zeros(())), results

        if not cotangents:
            return forward({}, {})
        taps = zip(forward({}, {}).taps, self.slots, strict=True) if self._inner else ()
        shifts = {n: jnp.zeros_like(tap) for n, (tap, slot) in enumerate(taps) if slot.kind is not Kind.LAYER_ARGUMENT}
        point = {n: args[n] for n in self._wrt}, shifts
        is_affordable = sum(x.size for x in jax.tree.leaves(point)) <= _MOST_FORWARD_PASSES
        is_real = not any(map(jnp.iscomplexobj, jax.tree.leaves(point)))
        for differentiate in (jax.grad, *([jax.jacfwd] if is_affordable and is_real else [])):
            try:
                gradients, results = pass_on(differentiate(loss, (0, 1), has_aux=True), *point)
            except ValueError as error:
                if not (self._program and self._program.resists_gradients()):
                    raise
                self.no_gradients = f"JAX cannot differentiate the port ({summarize(error)})"
            else:
                self.no_gradients = None
                return results._replace(gradients=gradients[0], tap_gradients=gradients[1])
        return forward({}, {})

    def _forward(self, args: list[Any], variates: list[Any], imposed: list[Any], shifts: Mapping[int, Any]) -> Results:
        started: Counter[str] = Counter()
        tapped: dict[Slot, Any] = {}

        def tap(value: Any, text: str) -> Any:
            label = read_label(text)
            assert label
            started[label.path] += label.kind == CALL
            if label.kind not in ((Kind.LAYER, Kind.LAYER_INPUT, Kind.LAYER_ARGUMENT) if self._inner else [Kind.LAYER]):
                return value
            path, call = _layer(label.path, started[label.path] - 1)
            tapped[Slot(Kind(label.kind), path, call, label.leaf)] = value
            return value + shifts[len(tapped) - 1] if len(tapped) - 1 in shifts else value

        seen: list[Any] = []
        if program := self._program:
            watching = None if self._inner else seen
            values, selections = program.evaluate(args, variates[: len(program.draws)], tap, imposed, watching)
        else:
            values, selections = self._trace.eagerly(args, tap), []
        self.slots, self.branches = list(tapped), [(branch, counts) for branch, counts, _ in seen]
        self.calls = Counter(_layer(path, call)[0] for path, calls in started.items() for call in range(calls))
        values = [None if is_key(value) else value for value in values]  # so that no key is ever computed
        return Results(values, list(tapped.values()), selections, {}, {}, [ways for _, _, ways in seen])


def _layer(path: str, call: int) -> tuple[str, int]:
    """Where layers are stacked for a scan, each pass is another of the reference's layers."""
    return (path.replace("*", str(call)), 0) if "*" in path else (path, call)
