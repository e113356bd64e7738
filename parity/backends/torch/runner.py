"""Runs a torch module on a case."""

import contextlib
import functools
import random
from collections.abc import Callable, Collection, Container, Iterator, Sequence
from typing import Any
from unittest import mock

import numpy as np
import torch
from torch import nn
from torch.autograd.graph import allow_mutation_on_saved_tensors, get_gradient_edge

from parity.backends import generators
from parity.backends.torch.capture import Capture
from parity.backends.torch.copying import private_copy, reachable
from parity.backends.torch.functions import Functions
from parity.backends.torch.jitter import Jitter
from parity.backends.torch.operations import Operations
from parity.backends.torch.settings import threads_for, torch_settings
from parity.backends.torch.state import State, copy_in
from parity.backends.torch.watching import MASKING
from parity.cases.variates import new_cotangents
from parity.core.arrays import is_float_tensor, snapshot
from parity.core.case import Case, Inputs, make_calls
from parity.core.errors import Refused, pass_on
from parity.core.flows import Role
from parity.core.isolation import quietly
from parity.core.numerics import Half, Precision, is_inexact, is_rounded
from parity.core.runs import Draw, Kind, Run, Script, Slot, is_statistic
from parity.core.trees import named_leaves
from parity.core.words import WIDENED, place, some
from parity.matching.fields import Fields, fields_of

Where = Callable[[], str]  # names the submodule that is running
_UNSCRIPTED = Script()


class TorchRunner:
    """Runs a private copy of `module` on the CPU. What the module raises goes on as it is.

    Args:
        call: `(module, *args, **kwargs)` replaces the plain call.
        example: Inputs from which a lazy module learns its sizes.
    """

    def __init__(
        self, module: nn.Module, call: Callable[..., Any] | None = None, example: Inputs | None = None
    ) -> None:
        self.module = pass_on(private_copy(module).cpu)
        # A context for each run. An edit to the module is made by replacing it.
        self.around: Callable[[Where], contextlib.AbstractContextManager[Any]] = contextlib.nullcontext
        self._call = call or (lambda module, *args, **kwargs: pass_on(module, *args, **kwargs))
        self._originals = {id(parameter): parameter for parameter in module.parameters()}
        self._generators = _generators_of(self.module)
        self._capture, self._is_backward = Capture(), False
        self._writes_in_place = False
        self._has_script = any(isinstance(part, torch.jit.ScriptModule) for part in self.module.modules())
        if example and any(map(nn.parameter.is_lazy, (*self.module.parameters(), *self.module.buffers()))):
            with torch.no_grad(), quietly():
                self.module.eval()
                self._make_call(example.map_arrays(lambda _, x: torch.tensor(Precision.FLOAT32.cast(x))))
        for path, part in self.module.named_modules():
            if path and not isinstance(part, torch.jit.ScriptModule):  # which takes no hooks
                part.register_forward_pre_hook(functools.partial(self._enter, path), with_kwargs=True, prepend=True)
                part.register_forward_hook(functools.partial(self._leave, path))
        self.state = State(self.module)
        self._size = sum(parameter.numel() for parameter in self.module.parameters())
        self.constants: dict[int, dict[bytes, np.ndarray]] = {}  # the port's, as `Functions` takes them
        self.fields: Fields = {}  # of the model output that the latest call returned, if it returned one
        self.computed: Collection[str] = ()  # frozen parameters that the port does not hold, which count as constants
        self.left_out: Collection[str] = ()  # those that are not compared, beside those that hold no tensors
        self.arguments: dict[str, torch.Tensor] = {}  # of the latest run, by name
        fixed = {k: x for k, x in (self.state.weights | self.state.unstored).items() if not self.state.is_trained(k)}
        self._has_rounded = any(
            is_rounded(x) for key, x in fixed.items() if key not in self.state.frozen and not is_statistic(key)
        )
        lowest = (float(x.min()) for x in fixed.values() if x.dtype.kind == "f" and x.size)
        self._low_buffers = {number for number in lowest if number <= MASKING}

    def run(
        self,
        case: Case,
        precision: Precision,
        script: Script = _UNSCRIPTED,
        layers: Container[str] = (),
        capture: Capture | None = None,
    ) -> Run:
        """Keeps the outputs of `layers`, or else whatever `capture` keeps.

        A module that overwrites what its backward pass needs is run a second time, more carefully.
        """
        try:
            return self._run(case, precision, script, capture or Capture(layers, script.disturbances))
        except RuntimeError as error:
            if capture or self._writes_in_place or "modified by an inplace operation" not in str(error):
                raise
        finally:
            self._capture, self._is_backward = Capture(), False
        self._writes_in_place = True
        return self.run(case, precision, script, layers)

    def _run(self, case: Case, precision: Precision, script: Script, capture: Capture) -> Run:
        self._capture, wide = capture, precision is Precision.FLOAT64
        keep_saved = allow_mutation_on_saved_tensors if self._writes_in_place else contextlib.nullcontext
        jitter = Jitter(script.jitter, precision, script.spares_given) if script.jitter else None
        functions = Functions(
            capture.where,
            precision=precision,
            numbers=script.numbers,
            constants=self.constants,
            originals=self._originals,
            jitter=jitter,
        )
        functions.numbers |= self._masking_numbers(case)
        widens = wide and self._has_script
        operations = Operations(script, case.seed, jitter, capture.where, widens=widens, numbers=functions.numbers)
        with torch_settings(precision, case.seed), torch.enable_grad(), keep_saved(), contextlib.ExitStack() as stack:
            stack.enter_context(threads_for(self._size + sum(x.size for x in case.arrays().values())))
            stack.callback(self.state.unload, operations.written, spare=not jitter)
            calls, differentiable = self._load(case, precision, jitter, script.half)
            if script.half and script.half.autocast:
                stack.enter_context(torch.autocast("cpu", getattr(torch, str(precision))))
            if jitter:  # it may take a probability past 1, and a run that is refused measures nothing
                stack.enter_context(mock.patch.object(torch.distributions.Distribution, "_validate_args", False))
            if operations.recorder:
                operations.recorder.start(self._roles(case))
            outside = generators.watching(self._generators, case.seed, script.luck)
            with outside as used, operations, functions, self.around(capture.where):
                result = make_calls(self._make_call, calls, case.passed_back, self._fields_left_out)
            outputs = _outputs(result)
            run = Run(capture.tensors, capture.calls, operations.randomness.draws, operations.choices)
            run.selections, run.numbers = [choice.indices for choice in run.choices], set(functions.numbers)
            run.tensors |= {Slot(Kind.OUTPUT, name): snapshot(output) for name, output in outputs.items()}
            run.tensors |= {
                Slot(Kind.STATE, key): value for key, value in self.state.after_call(operations.written).items()
            }
            if case.gradients and _runs_without_grad(outputs, functions):
                run.no_gradients = "The reference runs under `no_grad`, so it has nothing to train"
            elif case.gradients:
                run.cotangents = list(script.cotangents) or new_cotangents(run.of(Kind.OUTPUT).values(), case.seed)
                self._backward(list(outputs.values()), run.cotangents, operations, functions, jitter)
                run.tensors |= {Slot(Kind.GRADIENT, key): value for key, value in self.state.take_gradients().items()}
                run.tensors |= {Slot(Kind.INPUT_GRADIENT, name): gradient(x) for name, x in differentiable.items()}
                capture.finish()
        run.draws += [Draw(name, (), "") for name in used]
        run.notes, run.has_masked_rows = list(_notes(functions)), operations.masked_rows.found
        run.has_rounded = functions.saw_rounded or self._has_rounded or bool(self.computed)
        run.halves = functions.halves
        run.flow = operations.recorder.flow if operations.recorder else run.flow
        if watch := operations.watch:
            run.branches, run.operators, run.steps, run.work = watch.branches, watch.operators, watch.steps, watch.work
        return run

    def _fields_left_out(self, result: Any) -> list[str]:
        self.fields = fields_of(result)
        return [name for name, shapes in self.fields.items() if shapes is None or name in self.left_out]

    def _roles(self, case: Case) -> dict[str, tuple[torch.Tensor, Role]]:
        state = self.state
        weights = {key for key in state.tensors if key in state.trainable or key in state.frozen or is_statistic(key)}
        weights.difference_update(self.computed)
        found = {key: (x, Role.WEIGHT if key in weights else Role.CONSTANT) for key, x in state.tensors.items()}
        is_data = {name: is_float_tensor(x) and name not in case.discrete for name, x in self.arguments.items()}
        return found | {name: (x, Role.DATA if is_data[name] else Role.INDEX) for name, x in self.arguments.items()}

    def _masking_numbers(self, case: Case) -> set[float]:
        """The very low numbers in masks that are inputs or buffers."""
        masks = [x for name, x in case.arrays().items() if name in case.discrete and x.dtype.kind == "f"]
        return self._low_buffers | {float(x[x <= MASKING].max()) for x in masks if (x <= MASKING).any()}

    def _make_call(self, inputs: Inputs) -> Any:
        return pass_on(self._call, self.module, *inputs.args, **inputs.kwargs)

    def _load(
        self, case: Case, precision: Precision, jitter: Jitter | None, half: Half | None
    ) -> tuple[Sequence[Inputs], dict[str, torch.Tensor]]:
        def move(key: str, value: np.ndarray) -> np.ndarray:
            return jitter.start(value) if jitter and key in moved else value

        def argument(name: str, value: np.ndarray) -> torch.Tensor:
            kind = half.of_input(name) if half else precision
            if not is_inexact(value) or name in case.discrete:
                return copy_in(kind, value)
            differentiable[name] = copy_in(kind, jitter.start(kind.cast(value)) if jitter else value).requires_grad_()
            given.append(differentiable[name].clone())  # the module may write to its input
            return given[-1]

        differentiable: dict[str, torch.Tensor] = {}
        moved = self.state.trainable or self.state.frozen
        tensors = self.state.load(
            case.weights, half.of_weight if half else lambda key: precision, move if jitter else None
        )
        given = [tensor for key, tensor in tensors.items() if key in moved]
        pass_on(self.module.train, case.train)
        self.arguments = {name: argument(name, value) for name, value in case.arrays().items()}
        calls = case.map_arrays(lambda name, _: self.arguments[name])
        if jitter:
            jitter.vary([*tensors.values(), *self.arguments.values()])
            for tensor in given:
                jitter.give(tensor)
        return calls, differentiable

    def _backward(
        self,
        outputs: Sequence[torch.Tensor],
        cotangents: Sequence[np.ndarray],
        operations: Operations,
        functions: Functions,
        jitter: Jitter | None,
    ) -> None:
        """Python code that runs in the backward pass, as a checkpoint's does, is treated as it was going forward."""
        pairs = zip(outputs, cotangents, strict=True)
        terms = [weighted_sum(y, cotangent) for y, cotangent in pairs if is_float_tensor(y)] + self._capture.losses()
        if not (terms := [term for term in terms if term.requires_grad]):
            return
        loss, self._is_backward = torch.stack(terms).sum(), True
        start = [get_gradient_edge(loss)], [torch.ones_like(loss)]  # given the loss, torch would leave `functions`
        operations.repeat()
        is_watched = jitter or operations.recorder
        if not is_watched:  # torch's own derivatives neither draw nor select, and are quicker unwatched
            functions.around = lambda: operations
        with operations if is_watched else contextlib.nullcontext(), functions, self.around(self._capture.where):
            pass_on(torch.autograd.backward, *start)

    def _enter(self, path: str, module: nn.Module, args: Any, kwargs: Any) -> Any:
        if self._is_backward:
            self._capture.recomputed = True
            return self._capture.stack.append(path)
        return self._capture.enter(path, module, args, kwargs)

    def _leave(self, path: str, module: nn.Module, args: Any, output: Any) -> Any:
        if self._is_backward:
            self._capture.stack.pop()
            return None
        return self._capture.leave(path, output)


def gradient(leaf: torch.Tensor) -> np.ndarray:
    return snapshot(torch.zeros_like(leaf) if leaf.grad is None else leaf.grad)


def weighted_sum(value: torch.Tensor, cotangent: np.ndarray) -> torch.Tensor:
    return (value.to_dense() * torch.tensor(cotangent, dtype=value.dtype)).sum().real


def _outputs(result: Any) -> dict[str, torch.Tensor]:
    leaves = dict(named_leaves(result))
    for name, leaf in leaves.items():
        if not isinstance(leaf, torch.Tensor | np.ndarray | np.number | int | float):
            raise Refused(f"output{name} is a {type(leaf).__name__}. Return tensors, through `call_reference=`")
    return {name: torch.as_tensor(leaf) for name, leaf in leaves.items()}


def _runs_without_grad(outputs: dict[str, torch.Tensor], functions: Functions) -> bool:
    """A `detach` is a part of the function, which the port must have too. `no_grad` around all of it is not."""
    has_graph = functions.tracks_weights or any(output.requires_grad for output in outputs.values())
    return functions.saw_no_grad and not has_graph


def _notes(functions: Functions) -> Iterator[str]:
    if functions.casts:
        yield f"The reference asks for float32 in {some([place(path) for path in sorted(functions.casts)])}. {WIDENED}"


def _generators_of(module: nn.Module) -> list[Any]:
    """Python's and NumPy's generators that the module holds, or that are global in a file where its code is."""
    held = list(reachable([module], through_functions=True))
    functions = [*held, *(getattr(type(part), "forward", None) for part in held if isinstance(part, nn.Module))]
    files = {id(names): names for function in functions if (names := getattr(function, "__globals__", None))}
    candidates = [*held, *(value for names in files.values() for value in names.values())]
    found = {id(each): each for each in candidates if issubclass(type(each), generators.KINDS)}
    return [each for each in found.values() if not isinstance(each, random.SystemRandom)]
