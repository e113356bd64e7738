"""Runs a JAX port on a case."""

import contextlib
import copy
import dataclasses
import functools
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from typing import Any

import jax
import numpy as np

from parity.backends.jax.adapter import Adapter, Path
from parity.backends.jax.arguments import Arguments
from parity.backends.jax.compact import compact_size
from parity.backends.jax.compiling import lean_jit, quick_jit
from parity.backends.jax.execution import Executable, Results
from parity.backends.jax.flow import FlowExecutable
from parity.backends.jax.optimiser import optax_horizon, optax_steps
from parity.backends.jax.tracing import Trace
from parity.core.arrays import snapshot
from parity.core.backend import Ability, Backend, Builds, Survey
from parity.core.branches import Ways, add_ways
from parity.core.case import SHAPES, Arrays, Case, Inputs
from parity.core.errors import PortError, blaming_user
from parity.core.flows import Flow, Value
from parity.core.isolation import quietly
from parity.core.memory import is_large, make_room, release
from parity.core.numerics import FLOAT64, Half, Numerics, Precision, is_inexact
from parity.core.runs import COTANGENT_OF, Kind, Run, Script, Slot, is_statistic
from parity.matching.transfer import Transfer

# From a call that computes this many numbers, XLA's optimiser pays for itself.
_LARGE = 10_000_000
# A program of more steps, which is a long loop unrolled to locate a fault, runs sooner than it compiles.
_MOST_STEPS_TO_LOCATE = 3000


class JaxBackend(Backend):
    """Runs the port in `adapter` with the weights of each case, moved by `transfer`. `trained` ones get gradients.

    `optimise` compiles its float32 runs as users do. With `widens`, its float64 runs stay in float64 at its casts.
    `in_half` gives the port as it is with weights in half precision, if that is another than `adapter`.
    """

    def __init__(
        self,
        adapter: Adapter,
        transfer: Transfer,
        trained: Collection[Path],
        *,
        optimise: bool,
        widens: bool,
        in_half: Callable[[Half], Adapter] | None = None,
    ) -> None:
        self._adapter, self._transfer, self._trained = adapter, transfer, trained
        self._optimise, self._widens, self._in_half = optimise, widens, in_half
        self._arguments = Arguments(adapter, transfer, is_converted=bool(in_half))
        self.abilities = frozenset(Ability) - {Ability.EDITS} if not adapter.can_edit else frozenset(Ability)
        self._paths = list(adapter.values)
        self._traces: dict[Any, Trace] = {}
        self._executables: dict[Any, Any] = {}
        self._resized: Any = None  # the key of the latest trace of a large port for another shape

    def survey(self, case: Case, numerics: Numerics) -> Survey:
        with _settings(numerics):
            return self._trace(case, numerics).survey

    def run(self, case: Case, numerics: Numerics, script: Script) -> Run:
        precision = numerics.precision.carrier
        with _settings(numerics):
            trace = self._trace(case, numerics)
            wrt, cotangents = self._differentiable(case), list(script.cotangents)
            # Where only values are wanted, a program that also gives gradients is used if it is compiled already.
            is_spare = not cotangents and self._key(trace, list(wrt), script) in self._executables and bool(wrt)
            is_spare = is_spare and not is_large(case.weights)
            if is_spare:
                cotangents = [np.zeros(shape, np.float32) for shape in trace.survey.outputs.values()]
            arguments, used = self._arguments.of(case, numerics), list(wrt) if cotangents else []
            is_new = self._key(trace, used, script) not in self._executables
            executable = self._executable(trace, used, script, precision, arguments)
            variates = [None if variate is None else precision.cast(variate) for variate in script.variates]
            with _releasing(is_new and is_large(case.weights)):
                results = executable(arguments, variates, list(script.imposed), list(map(precision.cast, cotangents)))
        del arguments
        if cotangents:  # the gradients are about to be copied
            make_room(case.weights)
        if is_spare:
            results = results._replace(gradients={}, tap_gradients={})
        run = self._name(results, trace, executable, wrt, case)
        run.no_gradients = executable.no_gradients if script.cotangents else None
        return run

    def flow(
        self, case: Case, numerics: Numerics, script: Script, replaced: Mapping[Value, np.ndarray] | None = None
    ) -> Flow | None:
        precision = numerics.precision.carrier
        with _settings(numerics), jax.enable_x64(numerics.precision is not Precision.FLOAT32):  # so that it can widen
            trace = self._trace(case, numerics)
            key = trace, script.flow, *script.numbers.items(), case.discrete
            if key not in self._executables:
                program = trace.flat_program(script.numbers, script.flow == "widened")
                outputs = list(trace.survey.outputs)
                only = script.flow == "constants"
                self._executables[key] = program and FlowExecutable(
                    program, self._arguments.described(case), outputs, only
                )
            if not self._executables[key]:
                return None
            variates = [None if variate is None else precision.cast(variate) for variate in script.variates]
            cotangents = list(map(precision.cast, script.cotangents))
            given = variates, list(script.imposed)
            return self._executables[key](self._arguments.of(case, numerics), given, cotangents, replaced or {})

    def without_outputs(self, places: Sequence[int | str]) -> "JaxBackend":
        adapter, caller = copy.copy(self._adapter), self._adapter.caller
        adapter.caller = dataclasses.replace(
            caller, conventions=dataclasses.replace(caller.conventions, left_out=places)
        )
        return self._with(adapter)

    def moved_by(self, transfer: Transfer) -> "JaxBackend":
        """The same with another weight map. Nothing is compiled again."""
        other = copy.copy(self)
        other._transfer, other._arguments = transfer, Arguments(self._adapter, transfer, is_converted=False)
        return other

    @property
    def builds(self) -> Builds:
        return self._adapter.builds

    def has_modes(self, inputs: Inputs) -> bool:
        return self._adapter.has_modes or self._adapter.caller.takes_mode(inputs)

    def keeps_state(self, case: Case) -> bool:
        try:
            with _settings(FLOAT64):
                trace = self._trace(case, FLOAT64)
        except PortError:  # it runs only in float32, so this cannot be told without tracing it again
            return True
        changed = [self._paths[n] for n in trace.changed if self._paths[n] not in self._adapter.random]
        keys = [key for path in changed for key in self._transfer.sources.get(path, ("",))]
        return trace.restructures or not all(map(is_statistic, keys))

    def parts(self) -> dict[str, Any]:
        return self._adapter.parts()

    def edited(self, path: str, change: Callable[[Any], None]) -> "JaxBackend":
        return self._with(self._adapter.edited(path, change))

    def optimise(
        self, transformation: Any, weights: Arrays, gradients: Sequence[Arrays], stops: Sequence[int]
    ) -> tuple[Sequence[Mapping[str, np.ndarray]], Precision]:
        return optax_steps(transformation, self._adapter, self._transfer, self._trained, weights, gradients, stops)

    def horizon(self, transformation: Any, weights: Arrays) -> int:
        return optax_horizon(transformation, self._adapter, self._transfer, self._trained, weights)

    def _with(self, adapter: Adapter) -> "JaxBackend":
        return JaxBackend(
            adapter, self._transfer, self._trained, optimise=self._optimise, widens=self._widens, in_half=self._in_half
        )

    def _trace(self, case: Case, numerics: Numerics) -> Trace:
        leaves, tree = jax.tree.flatten(case.calls)
        shapes = [(x.shape, x.dtype.kind) if isinstance(x, np.ndarray) else repr(x) for x in leaves]
        train = self.has_modes(case.calls[0]) and case.train
        types = numerics.precision, numerics.half, numerics.pinned, jax.enable_x64.value
        key = (*types, train, tree, case.passed_back, *shapes)
        if key not in self._traces:
            if case.varied == (SHAPES,) and is_large(case.weights):
                self._keep_only_resized(key)
            adapter = self._adapter
            if numerics.half and self._in_half:
                adapter = copy.copy(self._in_half(numerics.half))
                adapter.caller = self._adapter.caller
            args = self._arguments.of(case, numerics)
            trace = self._traces[key] = Trace(adapter, case, args, numerics.precision, widens=self._widens)
            trace.survey.has_rounded |= self._arguments.has_rounded
            trace.survey.halves += self._arguments.half_weights()
            self._arguments.uses_half |= bool(trace.survey.halves) and not numerics.half
        return self._traces[key]

    def _keep_only_resized(self, key: Any) -> None:
        """Each other shape serves one case, and its programs would take tens of megabytes to the end of the check."""
        trace, self._resized = self._traces.pop(self._resized, None), key
        for name in [name for name in self._executables if name[0] is trace]:
            del self._executables[name]

    def _key(self, trace: Trace, wrt: list[int], script: Script) -> Any:
        return trace, trace.program(script.inner, script.numbers), script.inner, script.unfused, *wrt

    def _executable(
        self, trace: Trace, wrt: list[int], script: Script, precision: Precision, arguments: Sequence[Any]
    ) -> Executable:
        program, key = trace.program(script.inner, script.numbers), self._key(trace, wrt, script)
        if key not in self._executables:
            is_unrolled = program and program is not trace.program(False, script.numbers)
            is_long = program and program.work() >= _LARGE
            jit: Callable[[Any], Any] = quick_jit
            if script.unfused or (program and is_unrolled and len(program.steps) > _MOST_STEPS_TO_LOCATE):
                jit = _unchanged
            elif self._optimise and precision is Precision.FLOAT32:
                jit = jax.jit
            elif is_long or compact_size(arguments):
                jit = functools.partial(lean_jit, quick=not is_long)
            self._executables[key] = Executable(trace, program, wrt, script.inner, jit)
        return self._executables[key]

    def _differentiable(self, case: Case) -> dict[int, Path | str]:
        """The arguments that get a gradient: variables by their path, and inputs by their name."""
        adapter = self._adapter
        found: dict[int, Path | str] = {
            number: path
            for number, path in enumerate(self._paths)
            if path in self._transfer.sources and path in self._trained and is_inexact(adapter.values[path])
        }
        for number, (name, array) in enumerate(case.arrays().items(), len(self._paths)):
            if is_inexact(array) and name not in case.discrete:
                found[number] = name
        return found

    def _name(
        self, results: Results, trace: Trace, executable: Executable, wrt: Mapping[int, Path | str], case: Case
    ) -> Run:
        """`results` under the reference's names."""
        outputs, slots, plan = trace.survey.outputs, executable.slots, self._transfer
        run = Run(dict(zip(slots, results.taps, strict=True)), executable.calls, selections=results.selections)
        for (branch, counts), (taken, not_taken, gap) in zip(executable.branches, results.branches, strict=True):
            add_ways(run.branches, {branch: Ways(bool(taken), bool(not_taken), float(gap), counts=counts)})
        run.tensors |= {Slot(Kind.OUTPUT, name): y for name, y in zip(outputs, results.values, strict=False)}
        changed = dict(zip((self._paths[n] for n in trace.changed), results.values[len(outputs) :], strict=True))
        run.own_state = {k: v for k, v in changed.items() if k not in plan.sources and v is not None}
        state = plan.backward({path: value for path, value in changed.items() if path in plan.sources})
        run.tensors |= {Slot(Kind.STATE, key): value for key, value in state.items()}
        # For a complex value, JAX's gradient is the conjugate of torch's.
        gradients = {wrt[number]: gradient.conj() for number, gradient in results.gradients.items()}
        of_variables = {k: g for k, g in gradients.items() if isinstance(k, tuple)}
        pulled = plan.pull_back(of_variables, case.weights)
        run.tensors |= {Slot(Kind.GRADIENT, key): gradient for key, gradient in pulled.items()}
        run.tensors |= {Slot(Kind.INPUT_GRADIENT, k): g for k, g in gradients.items() if isinstance(k, str)}
        for number, gradient in results.tap_gradients.items():
            run.tensors[slots[number]._replace(kind=COTANGENT_OF[slots[number].kind])] = gradient.conj()
        run.tensors = {k: snapshot(v) if v.itemsize < 4 else np.asarray(v) for k, v in run.tensors.items()}
        return run


def _unchanged(function: Any) -> Any:
    return function


@contextlib.contextmanager
def _releasing(is_worth_it: bool) -> Iterator[None]:
    """The compiler works on threads of its own, which cannot use the memory that this one has freed, nor it theirs."""
    if is_worth_it:
        release()
    yield
    if is_worth_it:
        release()


@contextlib.contextmanager
def _settings(numerics: Numerics) -> Iterator[None]:
    """Pins the precision, without which a GPU multiplies in TF32, and names the module in which the port raises."""
    with (
        blaming_user(lambda error: PortError(getattr(error, "parity_path", ""), error)),
        jax.enable_x64(numerics.precision is Precision.FLOAT64),
        jax.default_matmul_precision("highest") if numerics.pinned else contextlib.nullcontext(),
        jax.default_device(numerics.device) if numerics.device else contextlib.nullcontext(),
        quietly(),
    ):
        yield
