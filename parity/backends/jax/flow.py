"""Runs a program so that it returns every value, and can go on with other values in the place of some."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from parity.backends.jax import casts
from parity.backends.jax.compact import expanded, held
from parity.backends.jax.compiling import lean_jit
from parity.backends.jax.program import Program, Step
from parity.backends.jax.randomness import is_key
from parity.backends.jax.taps import read_label
from parity.core.arrays import snapshot
from parity.core.flows import Flow, Operation, Role, Value, computed_from
from parity.core.numerics import is_rounded

_MOVING = {"reshape", "transpose", "broadcast_in_dim", "squeeze", "expand_dims", "slice", "dynamic_slice", "split"}
_MOVING |= {"concatenate", "stack", "unstack", "rev", "pad", "tile", "copy", "copy_p", "convert_element_type", "name"}
_MOVING |= {"stop_gradient", "device_put", "sharding_constraint", "optimization_barrier", "dynamic_update_slice"}
_LARGE_WEIGHT = 2**16
# What NumPy does to a weight without a copy, given the equation's parameters.
_VIEWS: dict[str, Callable[[np.ndarray, Mapping[str, Any]], np.ndarray]] = {
    "transpose": lambda x, given: x.transpose(given["permutation"]),
    "reshape": lambda x, given: x.transpose(given["dimensions"] or range(x.ndim)).reshape(given["new_sizes"]),
    "squeeze": lambda x, given: x.squeeze(given["dimensions"]),
    "slice": lambda x, given: x[
        tuple(map(slice, given["start_indices"], given["limit_indices"], given["strides"] or [1] * x.ndim))
    ],
}


class FlowExecutable:
    """`starts` describes each argument of `program`, and `outputs` names its first results.

    An *anchor* is an activation that an operation combines with a weight. A run can replace any of the anchors.
    """

    def __init__(self, program: Program, starts: Sequence[Value], outputs: Sequence[str], constants_only: bool) -> None:
        self._program, self._outputs = program, outputs
        self._steps = program.needed_for([*program.outputs, *(s.outputs[0] for s in program.steps if s.label)])
        self._starts = dict(zip(program.inputs, starts, strict=True))
        for step in self._steps:
            self._starts |= {n: _constant(program.constants[n], step) for n in step.inputs if n in program.constants}
        roles = {number: value.role for number, value in self._build({}).items()}
        avals = {n: v.aval for step in self._steps for n, v in zip(step.outputs, step.equation.outvars, strict=True)}
        used = {n for step in self._steps if roles[step.outputs[0]].is_activation for n in step.inputs}
        self._views = self._views_of({n for n in program.inputs if roles[n] is Role.WEIGHT})
        viewed = {step.outputs[0] for step in self._views}
        self._wanted = [
            number
            for number, aval in avals.items()
            if number not in viewed
            if hasattr(aval, "dtype") and not is_key(aval) and not (constants_only and roles[number])
            if roles[number] is not Role.WEIGHT or number in used or aval.size <= _LARGE_WEIGHT
        ]
        floats = [n for n in self._wanted if roles[n].is_activation and jnp.issubdtype(avals[n].dtype, jnp.floating)]
        weighted = {n for s in self._steps if any(roles[n] is Role.WEIGHT for n in s.inputs) for n in s.inputs}
        self._shapes = {number: avals[number].shape for number in floats}
        self._anchors = [number for number in floats if number in weighted]
        self._compiled = lean_jit(self._execute, quick=True)
        self._numbers: dict[Value, int] = {}

    def __call__(
        self, args: list[Any], script: Sequence[Any], cotangents: list[Any], replaced: Mapping[Value, np.ndarray]
    ) -> Flow:
        """`script` is the variates and the imposed selections. The keys of `replaced` are from an earlier flow."""
        given = {self._numbers[value]: array for value, array in replaced.items() if value in self._numbers}
        others = {n: (n in given, np.asarray(given.get(n, np.zeros(self._shapes[n])), float)) for n in self._anchors}
        arrays, gradients = jax.tree.map(np.asarray, self._compiled(args, *script, others, cotangents))
        given_arrays = zip(self._program.inputs, map(held, args), strict=True)
        arrays |= {n: np.asarray(x) for n, x in given_arrays if not is_key(x)}
        arrays = {number: snapshot(x) if x.itemsize < 4 else x for number, x in arrays.items()}
        for step in self._views:
            arrays[step.outputs[0]] = _VIEWS[step.equation.primitive.name](arrays[step.inputs[0]], step.equation.params)
        values = self._build(arrays, flow := Flow())
        for number, gradient in gradients.items():
            values[number].gradient = gradient
        self._numbers = self._numbers if replaced else {values[number]: number for number in self._anchors}
        results = [values.get(number) or Value(None, Role.CONSTANT) for number in self._program.outputs]
        flow.outputs, flow.state = dict(zip(self._outputs, results, strict=False)), results[len(self._outputs) :]
        return flow

    def _views_of(self, weights: set[int]) -> list[Step]:
        """The steps that only rearrange one of these large weights. The program need not return a copy of those."""
        found = []
        for step in self._steps:
            is_view = step.equation.primitive.name in _VIEWS and step.inputs[0] in weights
            if is_view and step.equation.outvars[0].aval.size > _LARGE_WEIGHT:
                found.append(step)
                weights.add(step.outputs[0])
        return found

    def _build(self, arrays: Mapping[int, np.ndarray], flow: Flow | None = None) -> dict[int, Value]:
        values = {n: Value(arrays.get(n, v.array), v.role, rounded=v.rounded) for n, v in self._starts.items()}
        for step in self._steps:
            operands = [values[number] for number in step.inputs]
            if label := read_label(step.label):
                values[step.outputs[0]] = operands[0]
                (flow or Flow()).marked.setdefault((label.kind, label.path), operands[0])
                continue
            results = [computed_from(operands, arrays.get(number)) for number in step.outputs]
            for result in results if not self._program.widens and casts.rounds(step.equation) else ():
                result.rounded |= frozenset([f"at {step.origin.site}"] if not result.role else ())
            values.update(zip(step.outputs, results, strict=True))
            for result, variable in zip(results, step.equation.outvars, strict=True):
                result.narrow = bool(casts.half_of(variable))
            for operand, variable in zip(operands, step.equation.invars, strict=True):
                operand.narrow |= bool(casts.half_of(variable))
            name, (site, layer, calls) = step.equation.primitive.name, step.origin
            operation = Operation(name, operands, results, site, step.scope, name in _MOVING, layer, calls)
            (flow or Flow()).operations.append(operation)
        return values

    def _execute(self, args: list[Any], variates: list[Any], imposed: list[Any], others: Any, cotangents: Any) -> Any:
        args = list(map(expanded, args))

        def loss(shifts: Mapping[int, Any]) -> tuple[Any, dict[int, Any]]:
            seen = {}

            def visit(number: int, value: Any) -> Any:
                seen[number] = value
                if number in others:
                    value = jnp.where(others[number][0], others[number][1].astype(value.dtype), value)
                return value + shifts[number].astype(value.dtype) if number in shifts else value

            draws = variates[: len(self._program.draws)]
            results, _ = self._program.evaluate(args, draws, lambda value, label: value, imposed, visit=visit)
            terms = [(y * c).sum().real for y, c in zip(results, cotangents, strict=False)]
            return sum(terms, jnp.zeros(())), {number: seen[number] for number in self._wanted}

        if not cotangents:
            return loss({})[1], {}
        gradients, values = jax.grad(loss, has_aux=True)({n: jnp.zeros(shape) for n, shape in self._shapes.items()})
        return values, gradients


def _constant(value: Any, user: Step) -> Value:
    array = None if is_key(value) else np.asarray(value)
    if array is None or not is_rounded(array) or (array.size == 1 and array.itemsize == 8):  # a number as it is written
        return Value(snapshot(array), Role.CONSTANT)
    return Value(casts.widen(array), Role.CONSTANT, rounded=frozenset([f"at {user.origin.site}"]))
