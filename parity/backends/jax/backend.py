"""Runs a JAX port on a case."""

import contextlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import jax
import numpy as np

from chronax.transplant import Plan
from parity.backends.jax.adapter import Adapter, Path
from parity.backends.jax.compiling import quick_jit
from parity.backends.jax.execution import Executable, Results
from parity.backends.jax.optimiser import optax_horizon, optax_steps
from parity.backends.jax.tracing import Trace
from parity.core.arrays import snapshot
from parity.core.backend import Ability, Backend, Builds, Survey
from parity.core.branches import Ways, add_ways
from parity.core.case import Arrays, Case, Inputs
from parity.core.errors import PortError, blaming_user, summarize
from parity.core.isolation import quietly
from parity.core.numerics import FLOAT64, Numerics, Precision, is_inexact
from parity.core.runs import COTANGENT_OF, Kind, Run, Script, Slot, is_statistic

# From a call that computes this many numbers, XLA's optimiser pays for itself.
_LARGE = 10_000_000
# A program of more steps, which is a long loop unrolled to locate a fault, runs sooner than it compiles.
_MOST_STEPS_TO_LOCATE = 3000


class JaxBackend(Backend):
    """Runs the port in `adapter` with the weights of each case, moved by `plan`.

    `optimise` compiles its float32 runs as users do. With `widens`, its float64 runs stay in float64 at its casts.
    """

    abilities = frozenset(Ability)

    def __init__(self, adapter: Adapter, plan: Plan, *, optimise: bool = False, widens: bool = False) -> None:
        self._adapter, self._plan, self._optimise, self._widens = adapter, plan, optimise, widens
        self._paths = list(adapter.values)
        self._traces: dict[Any, Trace] = {}
        self._executables: dict[Any, Executable] = {}

    def survey(self, case: Case, numerics: Numerics) -> Survey:
        with _settings(numerics):
            return self._trace(case, numerics.precision).survey

    def run(self, case: Case, numerics: Numerics, script: Script) -> Run:
        precision = numerics.precision
        with _settings(numerics):
            trace = self._trace(case, precision)
            wrt, cotangents = self._differentiable(case), list(script.cotangents)
            # Where only values are wanted, a program that also gives gradients is used if it is compiled already.
            is_spare = not cotangents and self._key(trace, list(wrt), script) in self._executables and bool(wrt)
            if is_spare:
                cotangents = [np.zeros(shape, np.float32) for shape in trace.survey.outputs.values()]
            executable = self._executable(trace, list(wrt) if cotangents else [], script, precision)
            variates = [None if variate is None else precision.cast(variate) for variate in script.variates]
            arguments = self._arguments(case, precision)
            results = executable(arguments, variates, list(script.imposed), list(map(precision.cast, cotangents)))
        if is_spare:
            results = results._replace(gradients={}, tap_gradients={})
        run = self._name(results, trace, executable, wrt, case)
        run.no_gradients = executable.no_gradients if script.cotangents else None
        return run

    @property
    def builds(self) -> Builds:
        return self._adapter.builds

    def has_modes(self, inputs: Inputs) -> bool:
        return self._adapter.has_modes or self._adapter.caller.takes_mode(inputs)

    def keeps_state(self, case: Case) -> bool:
        try:
            with _settings(FLOAT64):
                trace = self._trace(case, Precision.FLOAT64)
        except PortError:  # it runs only in float32, so this cannot be told without tracing it again
            return True
        changed = [self._paths[n] for n in trace.changed if self._paths[n] not in self._adapter.random]
        keys = [key for path in changed for key in self._plan.sources.get(path, ("",))]
        return trace.restructures or not all(map(is_statistic, keys))

    def parts(self) -> dict[str, Any]:
        return self._adapter.parts()

    def edited(self, path: str, change: Callable[[Any], None]) -> "JaxBackend":
        return JaxBackend(self._adapter.edited(path, change), self._plan, optimise=self._optimise, widens=self._widens)

    def optimise(
        self, transformation: Any, weights: Arrays, gradients: Sequence[Arrays], stops: Sequence[int]
    ) -> tuple[Sequence[Mapping[str, np.ndarray]], Precision]:
        return optax_steps(transformation, self._adapter, self._plan, weights, gradients, stops)

    def horizon(self, transformation: Any, weights: Arrays) -> int:
        return optax_horizon(transformation, self._adapter, self._plan, weights)

    def _trace(self, case: Case, precision: Precision) -> Trace:
        leaves, tree = jax.tree.flatten(case.calls)
        shapes = [(x.shape, x.dtype.kind) if isinstance(x, np.ndarray) else repr(x) for x in leaves]
        key = (precision, self.has_modes(case.calls[0]) and case.train, tree, case.passed_back, *shapes)
        if key not in self._traces:
            args = self._arguments(case, precision)
            self._traces[key] = Trace(self._adapter, case, args, precision, widens=self._widens)
        return self._traces[key]

    def _key(self, trace: Trace, wrt: list[int], script: Script) -> Any:
        return trace, trace.program(script.inner, script.numbers), script.inner, script.unfused, *wrt

    def _executable(self, trace: Trace, wrt: list[int], script: Script, precision: Precision) -> Executable:
        program, key = trace.program(script.inner, script.numbers), self._key(trace, wrt, script)
        if key not in self._executables:
            is_unrolled = program and program is not trace.program(False, script.numbers)
            jit: Callable[[Any], Any] = quick_jit
            if script.unfused or (program and is_unrolled and len(program.steps) > _MOST_STEPS_TO_LOCATE):
                jit = _unchanged
            elif (self._optimise and precision is Precision.FLOAT32) or (program and program.work() >= _LARGE):
                jit = jax.jit
            self._executables[key] = Executable(trace, program, wrt, script.inner, jit)
        return self._executables[key]

    def _arguments(self, case: Case, precision: Precision) -> list[Any]:
        weights = {**self._adapter.values, **self._plan.forward(self._source(case)), **case.carried}
        values = [*(weights[path] for path in self._paths), *case.arrays().values()]
        return [*(precision.cast(value) if is_inexact(value) else value for value in values), jax.random.key(0)]

    def _source(self, case: Case) -> dict[str, np.ndarray]:
        """Tensors that fill one variable together, as two biases do, are combined in float64."""
        merged = [key for keys in self._plan.sources.values() if len(keys) > 1 for key in keys]
        return {**case.weights, **{key: Precision.FLOAT64.cast(case.weights[key]) for key in merged}}

    def _differentiable(self, case: Case) -> dict[int, Path | str]:
        """The arguments that get a gradient: variables by their path, and inputs by their name."""
        adapter = self._adapter
        found: dict[int, Path | str] = {
            number: path
            for number, path in enumerate(self._paths)
            if path in self._plan.sources and path in adapter.trained and is_inexact(adapter.values[path])
        }
        for number, (name, array) in enumerate(case.arrays().items(), len(self._paths)):
            if is_inexact(array) and name not in case.discrete:
                found[number] = name
        return found

    def _name(
        self, results: Results, trace: Trace, executable: Executable, wrt: Mapping[int, Path | str], case: Case
    ) -> Run:
        """`results` under the reference's names."""
        outputs, slots, plan = trace.survey.outputs, executable.slots, self._plan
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
        pulled = plan.pull_back(of_variables, self._source(case))
        run.tensors |= {Slot(Kind.GRADIENT, key): gradient for key, gradient in pulled.items()}
        run.tensors |= {Slot(Kind.INPUT_GRADIENT, k): g for k, g in gradients.items() if isinstance(k, str)}
        for number, gradient in results.tap_gradients.items():
            run.tensors[slots[number]._replace(kind=COTANGENT_OF[slots[number].kind])] = gradient.conj()
        run.tensors = {k: snapshot(v) if v.itemsize < 4 else np.asarray(v) for k, v in run.tensors.items()}
        return run


def _unchanged(function: Any) -> Any:
    return function


@contextlib.contextmanager
def _settings(numerics: Numerics) -> Iterator[None]:
    """Pins the precision, without which a GPU multiplies in TF32, and names the module in which the port raises."""
    with (
        blaming_user(lambda error: PortError(getattr(error, "parity_path", ""), summarize(error))),
        jax.enable_x64(numerics.precision is Precision.FLOAT64),
        jax.default_matmul_precision("highest"),
        jax.default_device(numerics.device) if numerics.device else contextlib.nullcontext(),
        quietly(),
    ):
        yield
