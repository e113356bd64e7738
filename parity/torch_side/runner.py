"""One call of a torch module, as a `Run`."""

import contextlib
import functools
import warnings
from collections.abc import Callable, Container, Iterator, Sequence
from typing import Any

import numpy as np
import torch
from torch import nn
from torch.autograd.graph import allow_mutation_on_saved_tensors
from torch.nn.attention import SDPBackend, sdpa_kernel

from parity.nests import map_inputs, named_leaves, to_numpy
from parity.runs import Case, Inputs, Kind, Precision, Run, Script, Slot, is_inexact
from parity.torch_side.capture import Capture, is_float_tensor
from parity.torch_side.operations import Jitter, Operations
from parity.torch_side.state import State
from parity.torch_side.widening import Widening

_UNSCRIPTED = Script()


class TorchSide:
    """Runs `module`, which it owns and changes, on the CPU. `call(module, *args, **kwargs)` replaces the plain call."""

    def __init__(self, module: nn.Module, call: Callable[..., Any] | None = None) -> None:
        self.module = module.cpu()
        self.paths: Container[str] = ()  # the submodules whose outputs are kept
        self.casts: set[str] = set()  # the submodules that asked for float32
        # A context for each call, given a function that names the running submodule.
        self.around: Callable[[Callable[[], str]], contextlib.AbstractContextManager[Any]] = contextlib.nullcontext
        self._call = call or (lambda module, *args, **kwargs: module(*args, **kwargs))
        self._capture = Capture(())
        self._writes_in_place = False
        for path, part in module.named_modules():
            if path:
                part.register_forward_pre_hook(functools.partial(self._enter, path), with_kwargs=True, prepend=True)
                part.register_forward_hook(functools.partial(self._leave, path))
        self.state = State(module)

    def run(
        self, case: Case, precision: Precision, script: Script = _UNSCRIPTED, capture: Capture | None = None
    ) -> Run:
        """Makes the call. A module that overwrites what its backward pass needs gets a second, more careful one."""
        try:
            return self._run(case, precision, script, capture or Capture(self.paths))
        except RuntimeError as error:
            if capture or self._writes_in_place or "modified by an inplace operation" not in str(error):
                raise
        self._writes_in_place = True
        return self.run(case, precision, script)

    def _run(self, case: Case, precision: Precision, script: Script, capture: Capture) -> Run:
        self._capture = capture
        keep_saved = allow_mutation_on_saved_tensors if self._writes_in_place else contextlib.nullcontext
        jitter = Jitter(script.jitter, precision) if script.jitter else None
        inputs, differentiable = self._load(case, precision, jitter, script.keeps_zeros)
        operations = Operations(script, case.seed, jitter, capture.where)
        wide = precision is Precision.FLOAT64
        with torch_settings(precision, case.seed), torch.enable_grad(), keep_saved():
            widening = Widening(self.casts, capture.where) if wide else contextlib.nullcontext()
            with operations, widening, self.around(capture.where):
                result = self._call(self.module, *inputs.args, **inputs.kwargs)
            outputs = _outputs(result)
            run = Run(capture.tensors, capture.calls, list(operations.randomness.draws), list(operations.choices))
            run.selections = [choice.indices for choice in run.choices]
            run.tensors |= {Slot(Kind.OUTPUT, name): to_numpy(output) for name, output in outputs.items()}
            run.tensors |= {Slot(Kind.STATE, key): value for key, value in self.state.buffers().items()}
            if case.gradients:
                run.cotangents = list(script.cotangents) or new_cotangents(run.of(Kind.OUTPUT).values(), case.seed)
                with operations if jitter else contextlib.nullcontext():
                    _backward(list(outputs.values()), run.cotangents, capture.losses())
                run.tensors |= {Slot(Kind.GRADIENT, key): value for key, value in self.state.take_gradients().items()}
                run.tensors |= {Slot(Kind.INPUT_GRADIENT, name): gradient(x) for name, x in differentiable.items()}
                capture.finish()
        self._capture = Capture(())
        return run

    def _load(
        self, case: Case, precision: Precision, jitter: Jitter | None, keeps_zeros: bool
    ) -> tuple[Inputs, dict[str, torch.Tensor]]:
        def weight(key: str, value: np.ndarray) -> np.ndarray:
            value = precision.cast(value)
            return jitter.nudge(value) if jitter and key in self.state.trainable else value

        def argument(name: str, value: np.ndarray) -> torch.Tensor:
            value = precision.cast(value)
            if not is_inexact(value) or name in case.discrete:
                return torch.tensor(value)
            if jitter:
                value = np.where(keeps_zeros & (value == 0), value, jitter.nudge(value))
            differentiable[name] = torch.tensor(value, requires_grad=True)
            return differentiable[name].clone()  # the module may write to its input

        differentiable: dict[str, torch.Tensor] = {}
        self.state.load(case.weights, weight)
        self.module.train(case.train)
        with torch.enable_grad():
            return map_inputs(argument, case.inputs), differentiable

    def _enter(self, path: str, module: nn.Module, args: Any, kwargs: Any) -> Any:
        return self._capture.enter(path, args, kwargs)

    def _leave(self, path: str, module: nn.Module, args: Any, output: Any) -> Any:
        return self._capture.leave(path, output)


def gradient(leaf: torch.Tensor) -> np.ndarray:
    return to_numpy(torch.zeros_like(leaf) if leaf.grad is None else leaf.grad)


def new_cotangents(outputs: Any, seed: int) -> list[np.ndarray]:
    generator = np.random.default_rng([seed, 2])

    def like(output: np.ndarray) -> np.ndarray:
        parts = generator.standard_normal((2, *output.shape), np.float32)
        return np.asarray(parts[0] + 1j * parts[1] if np.iscomplexobj(output) else parts[0])

    return [like(output) for output in outputs]


def weighted_sum(value: torch.Tensor, cotangent: np.ndarray) -> torch.Tensor:
    return (value * torch.tensor(cotangent, dtype=value.dtype)).sum().real


def _outputs(result: Any) -> dict[str, torch.Tensor]:
    leaves = dict(named_leaves(result))
    for name, leaf in leaves.items():
        if not isinstance(leaf, torch.Tensor | np.ndarray | int | float):
            raise TypeError(f"output{name} is a {type(leaf).__name__}; return tensors, through `call_reference=`")
    return {name: torch.as_tensor(leaf) for name, leaf in leaves.items()}


def _backward(outputs: Sequence[torch.Tensor], cotangents: Sequence[np.ndarray], more: list[torch.Tensor]) -> None:
    pairs = zip(outputs, cotangents, strict=True)
    terms = [weighted_sum(output, cotangent) for output, cotangent in pairs if is_float_tensor(output)] + more
    if terms := [term for term in terms if term.requires_grad]:
        torch.stack(terms).sum().backward()


@contextlib.contextmanager
def torch_settings(precision: Precision, seed: int) -> Iterator[None]:
    """Sets torch's default dtype and seed, and turns off oneDNN, which may multiply in bfloat16."""
    mkldnn: Any = torch.backends.mkldnn
    dtype, random_state, enabled = torch.get_default_dtype(), torch.get_rng_state(), mkldnn.enabled
    torch.set_default_dtype(getattr(torch, str(precision)))
    torch.default_generator.manual_seed(seed)
    mkldnn.enabled = False
    # Fused attention rebuilds its weights for the gradient from a rounded log-sum, so large scores make it inexact.
    attention = sdpa_kernel(SDPBackend.MATH) if precision is Precision.FLOAT64 else contextlib.nullcontext()
    try:
        with attention, warnings.catch_warnings(action="ignore"):  # they would be about our probes, not the user's data
            yield
    finally:
        torch.set_default_dtype(dtype)
        torch.set_rng_state(random_state)
        mkldnn.enabled = enabled
