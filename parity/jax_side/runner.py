"""One call of an NNX module, as a `Run`."""

import contextlib
import copy
from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import jax
import numpy as np
from flax import nnx

from chronax.transplant import Plan
from parity.errors import is_ours, summarize
from parity.jax_side.calling import Caller
from parity.jax_side.compiling import quick_jit
from parity.jax_side.execution import Executable, Results
from parity.jax_side.tracing import Trace
from parity.jax_side.variables import Path, Variables
from parity.nests import input_arrays, to_numpy
from parity.runs import COTANGENT_OF, Case, Inputs, Kind, Precision, Run, Script, Slot, is_inexact
from parity.sides import PortError, Survey

# From a call that computes this many numbers, XLA's optimiser pays for itself.
_LARGE = 10_000_000


class JaxSide:
    """Runs a copy of `module` with the weights of each case, moved by `plan`.

    `optimise` compiles its float32 runs as users do. With `widens`, its float64 runs stay in float64 at its casts.
    """

    def __init__(
        self,
        module: nnx.Module,
        plan: Plan,
        modules: Mapping[Path, str],
        caller: Caller,
        *,
        optimise: bool = False,
        widens: bool = False,
    ) -> None:
        self.plan = plan
        self.variables = Variables(module, modules)
        self._module, self._caller, self._optimise = module, caller, optimise
        self._widens, self._modules = widens, modules
        self._paths = list(self.variables.values)
        self._traces: dict[Any, Trace] = {}
        self._executables: dict[Any, Executable] = {}
        self._fuses = True

    def survey(self, case: Case, precision: Precision) -> Survey:
        with _settings(precision):
            return self._trace(case, precision).survey

    def run(self, case: Case, precision: Precision, script: Script, *, inner: bool = False) -> Run:
        """With `inner`, the run also holds each layer's inputs, and the gradients at layers' inputs and outputs."""
        with _settings(precision):
            trace, args = self._trace(case, precision), self._arguments(case, precision)
            gradients = self._differentiable(case) if script.cotangents else {}
            key = (trace, inner, *gradients)
            if key not in self._executables:
                quick = not (self._optimise and precision is Precision.FLOAT32) and trace.work < _LARGE
                jit = (quick_jit if quick else jax.jit) if self._fuses else lambda function: function
                self._executables[key] = Executable(trace, list(gradients), inner, jit)
            executable = self._executables[key]
            variates = [None if variate is None else precision.cast(variate) for variate in script.variates]
            variates += script.imposed
            results = executable(args, variates, [precision.cast(cotangent) for cotangent in script.cotangents])
        return self._name(results, trace, executable.slots, gradients, case)

    def parts(self) -> dict[str, nnx.Module]:
        """The port's modules, by the reference's paths. They are not to be changed."""
        return _parts(self._module, self._modules)

    def edited(self, path: str, change: Callable[[nnx.Module], None]) -> "JaxSide":
        """The same for a copy of the port in which the module at `path` has had `change`."""
        module = nnx.clone(self._module)
        change(_parts(module, self._modules)[path])
        return JaxSide(module, self.plan, self._modules, self._caller, optimise=self._optimise, widens=self._widens)

    def unfused(self) -> "JaxSide":
        """The same port, run one operation at a time."""
        other = copy.copy(self)
        other._executables, other._fuses = {}, False
        return other

    def has_modes(self, inputs: Inputs) -> bool:
        """If not, one compilation serves both modes."""
        return self.variables.has_modes or self._caller.takes_mode(self._module, inputs)

    def _trace(self, case: Case, precision: Precision) -> Trace:
        structure = self.variables.structure(case.train, precision)
        leaves, tree = jax.tree.flatten(case.inputs)
        shapes = [(x.shape, x.dtype.kind) if isinstance(x, np.ndarray) else repr(x) for x in leaves]
        key = (precision, self.has_modes(case.inputs) and case.train, tree, *shapes)
        if key not in self._traces:
            trace = Trace(structure, self._paths, list(input_arrays(case.inputs)), case, self._caller)
            trace.prepare(self._arguments(case, precision), precision, widens=self._widens)
            self._traces[key] = trace
        return self._traces[key]

    def _arguments(self, case: Case, precision: Precision) -> list[Any]:
        weights = {**self.plan.forward(self._source(case)), **case.carried}
        arrays = [precision.cast(array) for array in input_arrays(case.inputs).values()]
        return [*self.variables.filled(weights, precision), *arrays, jax.random.key(0)]

    def _source(self, case: Case) -> dict[str, np.ndarray]:
        """Tensors that fill one variable together, as two biases do, are combined in float64."""
        merged = [key for keys in self.plan.sources.values() if len(keys) > 1 for key in keys]
        return {**case.weights, **{key: Precision.FLOAT64.cast(case.weights[key]) for key in merged}}

    def _differentiable(self, case: Case) -> dict[int, Path | str]:
        """The arguments that get a gradient: variables by their path, and inputs by their name."""
        found: dict[int, Path | str] = {
            number: path
            for number, path in enumerate(self._paths)
            if path in self.plan.sources and self.is_trained(path) and is_inexact(self.variables.values[path])
        }
        for number, (name, array) in enumerate(input_arrays(case.inputs).items(), len(self._paths)):
            if is_inexact(array) and name not in case.discrete:
                found[number] = name
        return found

    def is_trained(self, path: Path) -> bool:
        """`nnx.WeightNorm` keeps its gains in plain arrays, which `jax.grad` differentiates like any other leaf."""
        return path in self.variables.parameters or "scales" in path

    def _name(
        self, results: Results, trace: Trace, slots: list[Slot], wrt: Mapping[int, Path | str], case: Case
    ) -> Run:
        outputs = trace.survey.outputs
        run = Run(dict(zip(slots, results.taps, strict=True)), selections=results.selections)
        run.calls = Counter(slot.name for slot in slots if slot.kind is Kind.LAYER and not slot.leaf)
        run.tensors |= {Slot(Kind.OUTPUT, name): y for name, y in zip(outputs, results.values, strict=False)}
        changed = dict(zip((self._paths[n] for n in trace.changed), results.values[len(outputs) :], strict=True))
        run.own_state = {k: v for k, v in changed.items() if k not in self.plan.sources and v is not None}
        state = self.plan.backward({path: value for path, value in changed.items() if path in self.plan.sources})
        run.tensors |= {Slot(Kind.STATE, key): value for key, value in state.items()}
        # For a complex value, JAX's gradient is the conjugate of torch's.
        gradients = {wrt[number]: gradient.conj() for number, gradient in results.gradients.items()}
        of_variables = {k: g for k, g in gradients.items() if isinstance(k, tuple)}
        pulled = self.plan.pull_back(of_variables, self._source(case))
        run.tensors |= {Slot(Kind.GRADIENT, key): gradient for key, gradient in pulled.items()}
        run.tensors |= {Slot(Kind.INPUT_GRADIENT, k): g for k, g in gradients.items() if isinstance(k, str)}
        for slot, gradient in zip(slots, results.tap_gradients, strict=False):
            run.tensors[slot._replace(kind=COTANGENT_OF[slot.kind])] = gradient.conj()
        run.tensors = {k: to_numpy(v) if v.itemsize < 4 else np.asarray(v) for k, v in run.tensors.items()}
        return run


def _parts(module: nnx.Module, names: Mapping[Path, str]) -> dict[str, nnx.Module]:
    return {"": module} | {names[path]: part for path, part in nnx.iter_modules(module) if path in names}


@contextlib.contextmanager
def _settings(precision: Precision) -> Iterator[None]:
    """Pins the precision, without which a GPU multiplies in TF32, and names the module in which the port raises."""
    try:
        with jax.enable_x64(precision is Precision.FLOAT64), jax.default_matmul_precision("highest"):
            yield
    except Exception as error:
        if is_ours(error):
            raise
        raise PortError(getattr(error, "parity_path", ""), summarize(error)) from error
