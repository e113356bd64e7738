"""Traces a port's calls, or runs them eagerly if they cannot be traced."""

import contextlib
import functools
import itertools
from collections.abc import Collection, Mapping, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from parity.backends import generators
from parity.backends.jax import casts, taps
from parity.backends.jax.adapter import Adapter
from parity.backends.jax.compact import abstract, expanded
from parity.backends.jax.keys import reused_keys
from parity.backends.jax.program import LONGEST_LOOP, Program, Step
from parity.backends.jax.randomness import sampler_of
from parity.core.backend import Survey
from parity.core.case import Case
from parity.core.errors import is_ours, summarize
from parity.core.isolation import float32_limits
from parity.core.numerics import Precision
from parity.core.runs import Draw

_UNTRACEABLE = (jax.errors.JAXTypeError, jax.errors.JAXIndexError)
_HIDDEN = "a sampler that the harness does not know, or one inside a while loop, a cond or a custom derivative"
_LONGEST_LOOP_TO_LOCATE = 512


class Trace:
    """A case's calls as a function of one flat list, `args`: the port's variables, the input arrays, and a key.

    The function returns the outputs, and then the variables that the calls changed, whose numbers are in `changed`.
    With `widens`, a float64 trace stays in float64 at the port's casts.
    """

    def __init__(self, adapter: Adapter, case: Case, args: list[Any], precision: Precision, *, widens: bool) -> None:
        self._adapter, self._precision, self._widens = adapter, precision, widens and precision is Precision.FLOAT64
        self._names, self._train = list(case.arrays()), case.train
        self._case = Case({}, case.calls, case.probe, passed_back=case.passed_back)
        self._withheld: Collection[str] = ()
        self._closed: Any = None
        self.changed: list[int] = []
        self.restructures = False  # whether the calls change an attribute that is no variable
        self.survey = Survey()
        with generators.watching(()) as used:
            self._choose_keys(args, adapter.caller.doubtful_keys(case.calls[0]))
        if (program := self.program()) and precision is not Precision.FLOAT32:
            self.survey.halves = program.halves()
        if self.survey.halves and precision is Precision.FLOAT64 and not self._widens:  # half precision is judged apart
            self._widens, self._program = True, functools.cache(self._make_program)
        if program := self.program():
            self._describe(program, args)
        self.survey.draws += [Draw(name, (), "") for name in used]

    def program(self, inner: bool = False, numbers: Mapping[float, float] | None = None) -> Program | None:
        """`None` if the port cannot be traced. For `inner` values, long loops are unrolled too."""
        if self._closed is None:
            return None
        return self._program(inner and bool(self.survey.out_of_sight), tuple((numbers or {}).items()))

    def flat_program(self, numbers: Mapping[float, float], widens: bool) -> Program | None:
        """The program with all its calls inlined and its loops unrolled, as far as they can be."""
        options: dict[str, Any] = {
            "widens": self._widens or widens,
            "numbers": numbers,
            "longest_loop": _LONGEST_LOOP_TO_LOCATE,
        }
        return self._closed and Program(self._closed, flat=True, **options)

    def eagerly(self, args: Sequence[Any], tap: taps.Tap) -> list[Any]:
        with contextlib.ExitStack() as stack:
            stack.callback(taps.sink.reset, taps.sink.set(tap))
            stack.enter_context(jax.disable_jit())
            return self._function(*(jnp.asarray(expanded(each)) for each in args))

    def _choose_keys(self, args: list[Any], doubtful: Sequence[str]) -> None:
        """A parameter in `doubtful` gets a random key only if the port takes one there, and draws with it."""
        sizes = range(len(doubtful) + 1)
        choices = [set(names) for size in sizes for names in itertools.combinations(doubtful, size)]
        errors = []
        for withheld in choices:
            if not (error := self._try(args, withheld)):
                break
            errors.append(error)
        else:
            raise errors[0]
        if (program := self.program()) and (unused := set(doubtful) - withheld - program.keys_drawn_with()):
            needs_them = self._try(args, withheld | unused)
            if needs_them:
                self._try(args, withheld)

    def _try(self, args: list[Any], withheld: Collection[str]) -> Exception | None:
        """Traces the port, or else runs it. Returns what it raises."""
        self._withheld, self._closed, self.survey.untraceable = withheld, None, None
        self._program = functools.cache(self._make_program)
        try:
            try:
                with casts.exact_numbers() if self._precision is not Precision.FLOAT32 else contextlib.nullcontext():
                    self._closed = jax.make_jaxpr(lambda *flat: self._function(*flat))(*map(abstract, args))
            except _UNTRACEABLE as error:
                self.survey.untraceable = summarize(error)
                self.eagerly(args, lambda value, label: value)
        except Exception as error:
            if is_ours(error):
                raise
            return error
        return None

    def _make_program(self, unrolled: bool, numbers: tuple[tuple[float, float], ...]) -> Program:
        longest = _LONGEST_LOOP_TO_LOCATE if unrolled else LONGEST_LOOP
        watches = self._precision is Precision.FLOAT64
        return Program(self._closed, widens=self._widens, numbers=dict(numbers), longest_loop=longest, watches=watches)

    def _function(self, *args: Any) -> list[Any]:
        adapter, paths = self._adapter, list(self._adapter.values)
        before, arrays = args[: len(paths)], dict(zip(self._names, args[len(paths) : -1], strict=True))
        port = adapter.assemble(before, self._train, self._precision, args[-1])
        structure = adapter.structure_of(port)
        calls = self._case.map_arrays(lambda name, _: arrays[name])
        with float32_limits(jnp):
            outputs = adapter.caller.outputs(port, calls, self._train, args[-1], self._withheld, self._case.passed_back)
        after = adapter.read(port)
        self.changed = [n for n, path in enumerate(paths) if after.get(path, before[n]) is not before[n]]
        self.restructures = adapter.structure_of(port) != structure
        self.survey.outputs = {name: output.shape for name, output in outputs.items()}
        return [*outputs.values(), *(after[paths[n]] for n in self.changed)]

    def _describe(self, program: Program, args: list[Any]) -> None:
        survey = self.survey
        survey.draws = [_draw(program, step, args) for step in program.draws]
        uncertain = [step for step, draw in zip(program.draws, survey.draws, strict=True) if not draw.certain]
        updates = dict(zip(self.changed, program.outputs[len(survey.outputs) :], strict=True))
        survey.faults = reused_keys(program, uncertain, args, updates)
        survey.draws += [Draw(_HIDDEN, (), step.scope) for step in program.hidden_draws]
        survey.out_of_sight = program.out_of_sight()
        if self._precision is Precision.FLOAT64:
            survey.casts, survey.numbers = program.narrow_places(), program.numbers()
            survey.rounded = program.rounded_constants()
            survey.stays_narrow = bool(survey.casts) and program.stays_narrow()
            survey.has_rounded = bool(survey.rounded) or survey.stays_narrow


def _draw(program: Program, step: Step, args: list[Any]) -> Draw:
    sampler, name = sampler_of(step.equation), step.equation.params["name"]
    assert sampler
    rate = span = None
    if all(atom.aval.size == 1 for atom in step.equation.invars[1:]) and name in ("_bernoulli", "_randint"):
        values = [np.asarray(value).item() for value in program.values_of(step.inputs[1:], args)]
        rate, span = (round(values[0], 6), None) if name == "_bernoulli" else (None, values[1] - values[0])
    return Draw(sampler.family, step.equation.outvars[0].aval.shape, step.scope, rate, span, site=step.origin.site)
