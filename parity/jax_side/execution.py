"""Compiles a traced call into one function that returns everything to be compared."""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from parity.jax_side.randomness import is_key
from parity.jax_side.taps import read_label
from parity.jax_side.tracing import Trace
from parity.runs import Kind, Slot


class Results(NamedTuple):
    values: list[Any]  # the trace's results
    taps: list[Any]
    selections: list[Any]
    gradients: dict[int, Any]  # by argument number
    tap_gradients: list[Any]


class Executable:
    """Differentiates with respect to the arguments numbered in `wrt`.

    With `inner`, it also returns each layer's inputs and the gradients at each tap, which locate a fault.
    """

    def __init__(self, trace: Trace, wrt: Sequence[int], inner: bool, jit: Callable[[Any], Any]) -> None:
        self._trace, self._wrt, self._inner = trace, wrt, inner
        self.slots: list[Slot] = []  # one for each of `Results.taps`
        self._compiled = jit(self._execute) if trace.compiles else self._execute

    def __call__(self, args: list[Any], variates: list[Any], cotangents: list[Any]) -> Results:
        return jax.tree.map(np.asarray, self._compiled(args, variates, cotangents))

    def _execute(self, args: list[Any], variates: list[Any], cotangents: list[Any]) -> Results:
        def loss(differentiable: Mapping[int, Any], shifts: Sequence[Any]) -> tuple[Any, Results]:
            results = self._forward([differentiable.get(n, arg) for n, arg in enumerate(args)], variates, shifts)
            pairs = zip(results.values, cotangents, strict=False)
            terms = [(y * c).sum().real for y, c in pairs if y is not None and jnp.issubdtype(y.dtype, jnp.inexact)]
            return sum(terms, jnp.zeros(())), results

        if not cotangents:
            return self._forward(args, variates, ())
        shifts = [jnp.zeros_like(tap) for tap in self._forward(args, variates, ()).taps] if self._inner else []
        gradients, results = jax.grad(loss, (0, 1), has_aux=True)({n: args[n] for n in self._wrt}, shifts)
        return results._replace(gradients=gradients[0], tap_gradients=gradients[1])

    def _forward(self, args: list[Any], variates: list[Any], shifts: Sequence[Any]) -> Results:
        seen: Counter[str] = Counter()
        tapped: dict[Slot, Any] = {}

        def tap(value: Any, label: str) -> Any:
            kind, path, leaf = read_label(label) or (Kind.LAYER, label, 0)
            if kind is Kind.LAYER_INPUT and not self._inner:
                return value
            call = seen[label]
            seen[label] += 1
            if "*" in path:  # layers stacked for a scan: each pass is another of the reference's layers
                path, call = path.replace("*", str(call)), 0
            tapped[Slot(kind, path, call, leaf)] = value
            return value + shifts[len(tapped) - 1] if shifts else value

        values, selections = self._trace.evaluate(args, variates, tap)
        self.slots = list(tapped)
        values = [None if is_key(value) else value for value in values]  # so that no key is ever computed
        return Results(values, list(tapped.values()), selections, {}, [])
