"""A traced port as one straight list of steps, in which its taps, draws and selections can be reached.

Working on the jaxpr sees every spelling of a `jax.random` call, and leaves the port's own jit caches as they were.
"""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend import core

from parity.backends.jax import casts
from parity.backends.jax.branches import is_jitted_branch, observe, written_at
from parity.backends.jax.compact import expanded
from parity.backends.jax.equations import (
    impose,
    is_draw,
    label_of,
    literals_of,
    number_in,
    operand_types,
    redraw,
    selection_axis,
    unroll,
    within,
    work_of,
)
from parity.backends.jax.randomness import is_key, sampler_of
from parity.backends.jax.sources import Origin, origin_of
from parity.backends.jax.taps import CALL, FILLED_KEY, Label, Tap, read_label, scope_of
from parity.core.backend import Narrowing
from parity.core.branches import Site
from parity.core.numerics import is_rounded
from parity.core.words import place

_CALLS = frozenset({"jit", "pjit", "closed_call", "core_call", "remat", "remat2", "checkpoint"})
# A longer loop is unrolled only for its draws: its taps are not worth the compile time.
LONGEST_LOOP = 16


class Step(NamedTuple):
    """An equation, with its variables numbered throughout the program."""

    equation: Any
    inputs: list[int]
    outputs: list[int]
    scope: str
    site: Site | None  # where the user wrote it, if it is a branch
    origin: Origin

    @property
    def label(self) -> str | None:
        return label_of(self.equation)


class Program:
    """`closed` with its calls inlined and its loops unrolled, wherever they hold something to reach.

    A program that `widens` computes in float64 where `closed` says float32, as far as it can. `numbers`
    replaces floats that are written in the code. One that `watches` also inlines whatever holds a branch. A `flat`
    one inlines all that it can.
    """

    def __init__(
        self,
        closed: Any,
        *,
        widens: bool = False,
        numbers: Mapping[float, float] | None = None,
        longest_loop: int = LONGEST_LOOP,
        watches: bool = False,
        flat: bool = False,
    ) -> None:
        self.widens, self._numbers, self._longest_loop = widens, numbers or {}, longest_loop
        self._watches, self._flat = watches, flat
        self.steps: list[Step] = []
        self.constants: dict[int, Any] = {}
        self._size = 0
        self._contents: dict[int, tuple[Any, frozenset[str]]] = {}
        self.inputs = [self._new() for _ in closed.jaxpr.invars]
        self.outputs = self._inline(closed, self.inputs, "", Origin())
        needed = self.needed_for(self.outputs)
        self.draws = [step for step in needed if sampler_of(step.equation)]
        # Draws inside a `while_loop`, a `cond` or a custom derivative, or from a sampler that cannot be rebuilt.
        self.hidden_draws = [s for s in needed if "draw" in self._holds(s.equation) and not sampler_of(s.equation)]

    def work(self) -> int:
        """How many numbers it computes."""
        return sum(work_of(step.equation) for step in self.steps)

    def numbers(self) -> set[float]:
        """The floats in its code."""
        written = {number for equation in self._equations() for number in literals_of(equation)}
        constants = {number_in(value) for value in self.constants.values() if not is_key(value)}
        return {number for number in written | constants if number is not None}

    def out_of_sight(self) -> set[str]:
        """The layers that are called inside a step, such as a long loop, where no tap can be reached."""
        inner = (equation for step in self.steps if not step.label for equation in within(step.equation))
        return {label.path for equation in inner if (label := read_label(label_of(equation))) and label.kind == CALL}

    def resists_gradients(self) -> bool:
        """Whether it has a step for which JAX may have no reverse derivative."""
        return any(e.primitive.name == "while" or e.primitive.name.endswith("callback") for e in self._equations())

    def labels_before(self, numbers: Iterable[int]) -> list[Label]:
        """The marks on the values from which these variables are computed."""
        return [label for step in self.needed_for(numbers) if (label := read_label(step.label))]

    def keys_drawn_with(self) -> set[str]:
        """The parameters whose keys, which the harness filled in, reach a draw."""
        inputs = [n for step in (*self.draws, *self.hidden_draws) for n in step.inputs]
        return {label.path for label in self.labels_before(inputs) if label.kind == FILLED_KEY}

    def narrow_places(self) -> list[str]:
        """The first place in each module that starts to work in float32 or less."""
        places: dict[str, Any] = {}
        narrowed: set[int] = set()
        for step in self.steps:
            inherits = not narrowed.isdisjoint(step.inputs)
            if casts.rounds(step.equation) and not inherits:
                places.setdefault(step.scope, step.origin.site)
            if inherits or casts.rounds(step.equation):
                narrowed.update(
                    n for n, v in zip(step.outputs, step.equation.outvars, strict=True) if casts.is_narrow(v)
                )
        return [f"{place(scope)} ({site or 'in a library'})" for scope, site in places.items()]

    def halves(self) -> list[Narrowing]:
        """The first place in each module that works in half precision."""
        found: dict[str, Narrowing] = {}
        for step in self.steps:
            for equation in within(step.equation) if not sampler_of(step.equation) else ():
                is_given = equation is not step.equation or self.constants.keys().isdisjoint(step.inputs)
                variables = [*equation.outvars, *(() if is_given else equation.invars)]
                if half := next(filter(None, map(casts.half_of, variables)), None):
                    site = origin_of(equation, step.origin).site if equation is not step.equation else step.origin.site
                    found.setdefault(step.scope, Narrowing(half, f"at {site or 'a library'}", step.scope, site))
        return list(found.values())

    def rounded_constants(self) -> list[np.ndarray]:
        """Those that look rounded to float32 or less."""
        arrays = (np.asarray(value) for value in self.constants.values() if not is_key(value))
        return [array for array in arrays if is_rounded(array)]

    def stays_narrow(self, *, derivatives: bool = True) -> bool:
        """Whether some step that works in float32 or less cannot be widened."""

        def resists(equation: Any) -> bool:
            if not casts.is_narrow_custom_jvp(equation):
                return casts.is_opaque(equation)
            bodies = [equation.params["call_jaxpr"], *([_derivative(equation)] if derivatives else [])]
            return any(Program(body, widens=True).stays_narrow(derivatives=False) for body in bodies)

        return any(not self.widens or resists(step.equation) for step in self.steps if casts.rounds(step.equation))

    def evaluate(
        self,
        args: Sequence[Any],
        variates: Sequence[Any],
        tap: Tap,
        imposed: Sequence[Any] = (),
        seen: list[Any] | None = None,
        visit: Callable[[int, Any], Any] = lambda number, value: value,
    ) -> tuple[list[Any], list[Any]]:
        """The outputs and the selections. `variates` has an entry for each of `draws`; `None` lets it draw.

        What each branch does is added to `seen`. The program goes on with what `visit` returns for each variable.
        """
        given = {step.outputs[0]: variate for step, variate in zip(self.draws, variates, strict=True)}
        values = self.constants | dict(zip(self.inputs, args, strict=True))
        selections = []
        for step in self.steps:
            operands = [casts.widen(values[n]) if self.widens else values[n] for n in step.inputs]
            if label := step.label:
                results = [tap(operands[0], label)]
            elif (sampler := sampler_of(step.equation)) and given.get(step.outputs[0]) is not None:
                results = [redraw(sampler.rebuild, given[step.outputs[0]], operands[1:], step.equation)]
            else:
                results = _bind(step.equation, operands, self.widens)
                if step.site and seen is not None:
                    seen += observe(step.equation, step.site, [jax.lax.stop_gradient(jnp.asarray(x)) for x in operands])
                if (axis := selection_axis(step.equation)) is not None:
                    selections.append(jnp.moveaxis(results[-1], axis, -1))
                    if imposed:
                        results = impose(imposed[len(selections) - 1], axis, operands, results)
            values.update((n, visit(n, result)) for n, result in zip(step.outputs, results, strict=True))
        return [values[number] for number in self.outputs], selections

    def values_of(self, numbers: Sequence[int], args: Sequence[Any]) -> list[Any]:
        """The values of some variables, computing only what they depend on."""
        values = self.constants | dict(zip(self.inputs, args, strict=False))
        for step in self.needed_for(numbers):
            results = _bind(step.equation, [expanded(values[n]) for n in step.inputs])
            values.update(zip(step.outputs, results, strict=True))
        return [expanded(values[number]) for number in numbers]

    def _equations(self) -> Iterator[Any]:
        return (equation for step in self.steps for equation in within(step.equation))

    def needed_for(self, numbers: Iterable[int]) -> list[Step]:
        """The steps from which these variables are computed."""
        wanted, steps = set(numbers), []
        for step in reversed(self.steps):
            if wanted.intersection(step.outputs):
                steps.append(step)
                wanted.update(step.inputs)
        return steps[::-1]

    def _new(self) -> int:
        self._size += 1
        return self._size

    def _constant(self, value: Any) -> int:
        number = self._new()
        if self._numbers and not is_key(value) and (written := number_in(value) or 0.0) in self._numbers:
            value = np.full_like(np.asarray(value), self._numbers[written], float if self.widens else None)
        # JAX remembers the type that it gave a NumPy array, also once `enable_x64` has changed. A copy has none.
        self.constants[number] = np.array(value) if np.ndim(value) and not isinstance(value, jax.Array) else value
        return number

    def _inline(
        self, body: Any, inputs: Sequence[int], outer: str, origin: Origin, site: Site | None = None
    ) -> list[int]:
        jaxpr = getattr(body, "jaxpr", body)
        numbers = dict(zip(jaxpr.constvars, map(self._constant, getattr(body, "consts", ())), strict=True))
        numbers.update(zip(jaxpr.invars, inputs, strict=True))

        def read(atom: Any) -> int:
            return self._constant(atom.val) if isinstance(atom, core.Literal) else numbers[atom]

        for equation in jaxpr.eqns:
            operands, scope = [read(atom) for atom in equation.invars], scope_of(equation, outer)
            results = self._add(equation, operands, scope, origin_of(equation, origin), site)
            numbers.update(zip(equation.outvars, results, strict=True))
        return [read(atom) for atom in jaxpr.outvars]

    def _add(self, equation: Any, operands: list[int], scope: str, origin: Origin, site: Site | None) -> list[int]:
        """`site` is that of the `where` or `clip` which `equation` is a part of."""
        name, params, held = equation.primitive.name, equation.params, self._holds(equation)
        site = site or (written_at(equation) if self._watches else None)
        if (held or self._flat) and not sampler_of(equation):
            if name in _CALLS:
                return self._inline(params.get("jaxpr", params.get("call_jaxpr")), operands, scope, origin, site)
            if (
                name == "scan"
                and (self._flat or held != {"branch"})
                and params["length"]
                and ("draw" in held or params["length"] <= self._longest_loop)
            ):
                return self._inline(unroll(equation), operands, scope, origin)
            if name == "cond" and self._is_constant(operands[0]):
                (branch,) = self.values_of(operands[:1], ())
                return self._inline(params["branches"][int(branch)], operands[1:], scope, origin)
        self.steps.append(Step(equation, operands, [self._new() for _ in equation.outvars], scope, site, origin))
        return self.steps[-1].outputs

    def _is_constant(self, number: int) -> bool:
        used = {number}.union(*(step.inputs for step in self.needed_for([number])))
        return used.isdisjoint(self.inputs)

    def _holds(self, equation: Any) -> frozenset[str]:
        """Which of "tap", "draw", "selection", "cast", "number" and "branch" `equation` is or contains."""
        if label_of(equation):
            return frozenset({"tap"})
        if is_draw(equation):
            return frozenset({"draw"})
        if selection_axis(equation) is not None:
            return frozenset({"selection"})
        bodies = list(core.jaxprs_in_params(equation.params))
        if self.widens and not bodies and casts.rounds(equation):
            return frozenset({"cast"})
        if self._numbers and not bodies and not literals_of(equation).isdisjoint(self._numbers):
            return frozenset({"number"})
        if self._watches and (not bodies or is_jitted_branch(equation)) and written_at(equation):
            return frozenset({"branch"})
        for body in bodies:
            if id(body) not in self._contents:
                self._contents[id(body)] = body, frozenset().union(*map(self._holds, body.eqns))
        return frozenset().union(*(self._contents[id(body)][1] for body in bodies))


def _bind(equation: Any, operands: Sequence[Any], widens: bool = False) -> list[Any]:
    primitive, params = equation.primitive, equation.params
    if widens and casts.is_narrow_custom_jvp(equation):
        return _widened(equation)(*operands)
    if widens and casts.is_opaque(equation):
        operands = [
            casts.as_traced(operand, atom.aval) for operand, atom in zip(operands, equation.invars, strict=True)
        ]
    elif widens:
        params = {name: casts.widen(value) for name, value in params.items()}
    with equation.ctx.manager:
        result = primitive.bind(*operands, **primitive.get_bind_params(params))
    return list(result) if primitive.multiple_results else [result]


def _widened(call: Any) -> Callable[..., list[Any]]:
    """A `custom_jvp` function in float64. It keeps its own derivative rule, which may be where a fault is."""

    def run(body: Any, *args: Any) -> list[Any]:
        program = Program(body, widens=True)
        return program.evaluate(args, [None] * len(program.draws), lambda value, label: value)[0]

    def rule(primals: Any, tangents: Any) -> tuple[list[Any], list[Any]]:
        results = run(_derivative(call), *primals, *tangents)
        return results[: len(call.outvars)], results[len(call.outvars) :]

    function = jax.custom_jvp(lambda *args: run(call.params["call_jaxpr"], *args))
    function.defjvp(rule)
    return function


def _derivative(equation: Any) -> Any:
    """A jaxpr from the operands of `equation` and their tangents to its results and their tangents."""
    primals = operand_types(equation)
    tangents = [jax.ShapeDtypeStruct(x.shape, core.primal_dtype_to_tangent_dtype(x.dtype)) for x in primals]
    return jax.make_jaxpr(lambda *both: jax.jvp(lambda *xs: _bind(equation, xs), *both))(primals, tangents)
