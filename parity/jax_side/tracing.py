"""Traces a port's call, or runs it eagerly if it cannot be traced."""

import contextlib
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend import core

from parity.errors import summarize
from parity.jax_side import taps
from parity.jax_side.calling import Caller
from parity.jax_side.program import Program, Step
from parity.jax_side.randomness import sampler_of
from parity.jax_side.variables import Path, assemble, flat_values
from parity.nests import map_inputs
from parity.report import Fault
from parity.reporting.text import place
from parity.runs import Case, Draw, Precision
from parity.sides import Survey

_UNTRACEABLE = (jax.errors.JAXTypeError, jax.errors.JAXIndexError)


class Trace:
    """A port's call as a function of one flat list: its variables, the input arrays in `names`, and a key.

    The function returns the outputs, and then the variables that the call changed, whose numbers are in `changed`.
    """

    def __init__(self, structure: Any, paths: Sequence[Path], names: Sequence[str], case: Case, caller: Caller) -> None:
        self._structure, self._paths, self._names, self._caller = structure, paths, names, caller
        self._inputs, self._train = case.inputs, case.train
        self._program: Program | None = None
        self.changed: list[int] = []
        self.survey = Survey({}, [])

    @property
    def work(self) -> int:
        """How many numbers one call computes."""
        return sum(_work(step.equation) for step in self._program.steps) if self._program else 0

    @property
    def compiles(self) -> bool:
        return self._program is not None

    def prepare(self, args: list[Any], precision: Precision, *, widens: bool) -> None:
        wide = precision is Precision.FLOAT64
        try:
            program = self._program = Program(jax.make_jaxpr(self._function)(*args), widens=widens and wide)
        except _UNTRACEABLE as error:
            self.survey.untraceable = summarize(error)
            self.evaluate(args, (), lambda value, label: value)
            return
        self.survey.draws = [_describe(program, step, args) for step in program.draws]
        self.survey.draws += [Draw("unrecognised", (), step.scope) for step in program.hidden_draws]
        self.survey.faults = self._reused_keys(program, args)
        self.survey.casts = program.narrow_places() if wide else []
        self.survey.stays_narrow = bool(self.survey.casts) and program.stays_narrow()

    def evaluate(self, args: Sequence[Any], variates: Sequence[Any], tap: taps.Tap) -> tuple[list[Any], list[Any]]:
        """The function's results, and the selections made on the way. `Script.imposed` may follow the variates."""
        if self._program:
            imposed = variates[len(self.survey.draws) :]
            return self._program.evaluate(args, variates[: len(self._program.draws)], tap, imposed)
        with contextlib.ExitStack() as stack:
            stack.callback(taps.sink.reset, taps.sink.set(tap))
            stack.enter_context(jax.disable_jit())
            return self._function(*map(jnp.asarray, args)), []

    def _function(self, *args: Any) -> list[Any]:
        before = list(args[: len(self._paths)])
        arrays = dict(zip(self._names, args[len(self._paths) : -1], strict=True))
        module = assemble(self._structure, before)
        inputs = map_inputs(lambda name, _: arrays[name], self._inputs)
        outputs = self._caller.outputs(module, inputs, self._train, args[-1])
        after = flat_values(module)
        self.changed = [n for n, path in enumerate(self._paths) if after.get(path, before[n]) is not before[n]]
        self.survey.outputs = {name: output.shape for name, output in outputs.items()}
        return [*outputs.values(), *(after[self._paths[n]] for n in self.changed)]

    def _reused_keys(self, program: Program, args: list[Any]) -> list[Fault]:
        """Follows the keys through two calls. An adapter may well pass one fixed key, so then only through one."""
        steps = [step for step, draw in zip(program.draws, self.survey.draws, strict=False) if not draw.certain]
        if not steps:
            return []
        keys = [step.inputs[0] for step in steps]
        later = [*args[:-1], jax.random.key(1)]
        for number, output in zip(self.changed, program.outputs[len(self.survey.outputs) :], strict=True):
            if not jnp.issubdtype(args[number].dtype, jnp.inexact):
                (later[number],) = program.values_of([output], args)
        users: dict[bytes, tuple[int, str]] = {}
        for call, given in enumerate([args] if self._caller.adapter else [args, later]):
            for step, key in zip(steps, program.values_of(keys, given), strict=True):
                data = np.asarray(jax.random.key_data(key))
                for row in data.reshape(-1, data.shape[-1]):
                    if earlier := users.get(row.tobytes()):
                        what = f"a draw in {place(earlier[1])}" if earlier[0] == call else "the call before"
                        return [Fault(step.scope, f"the port draws here with the same key as {what}")]
                    users[row.tobytes()] = call, step.scope
        return []


def _work(equation: Any) -> int:
    inner = sum(_work(each) for body in core.jaxprs_in_params(equation.params) for each in body.eqns)
    return inner * equation.params.get("length", 1) or sum(getattr(v.aval, "size", 0) for v in equation.outvars)


def _describe(program: Program, step: Step, args: list[Any]) -> Draw:
    sampler, name = sampler_of(step.equation), step.equation.params["name"]
    assert sampler
    rate = span = None
    if all(atom.aval.size == 1 for atom in step.equation.invars[1:]) and name in ("_bernoulli", "_randint"):
        values = [np.asarray(value).item() for value in program.values_of(step.inputs[1:], args)]
        rate, span = (round(values[0], 6), None) if name == "_bernoulli" else (None, values[1] - values[0])
    return Draw(sampler.family, step.equation.outvars[0].aval.shape, step.scope, rate, span)
