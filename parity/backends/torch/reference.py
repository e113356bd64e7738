"""A live torch module as the reference."""

import dataclasses
import inspect
import operator
from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from typing import Any

import torch
from torch import nn

from parity.backends.torch.capture import Capture
from parity.backends.torch.expected import LiveExpected
from parity.backends.torch.runner import TorchRunner
from parity.core.branches import Site
from parity.core.case import Case, Inputs
from parity.core.errors import Refused, Unfit, is_users_file, refusing
from parity.core.memory import is_large, too_large
from parity.core.numerics import Precision
from parity.core.reference import Description, Expected, Reference
from parity.core.report import Fault
from parity.core.runs import Run, Script
from parity.core.settings import Mode, Settings
from parity.matching.constants import exact_constants


class LiveReference(Reference):
    """Works on a copy of `module`. A lazy module needs an `example`.

    `half_inputs` gives the type of each input that the user's example holds in half precision.
    """

    runner: TorchRunner

    def __init__(
        self,
        module: nn.Module,
        settings: Settings,
        example: Inputs | None = None,
        half_inputs: Mapping[str, Precision] | None = None,
    ) -> None:
        if not isinstance(module, nn.Module):
            raise TypeError(f"The reference must be a torch.nn.Module, got {type(module).__name__}.")
        if any(tensor.is_meta for tensor in module.state_dict(keep_vars=True).values() if torch.is_tensor(tensor)):
            raise Refused("the reference is on the meta device, and has no values. Load weights into it")
        size = sum(each.numel() for each in module.parameters() if not nn.parameter.is_lazy(each))
        if advice := too_large(size, settings.gradients):
            raise Unfit(advice)
        self.half_inputs = half_inputs or {}
        with refusing():
            self.runner = TorchRunner(module, settings.call_reference, example)
        exact, self.faults = make_exact(self.runner, settings)
        self._layers: Collection[str] = ()  # those that the latest case asked for
        self._glanced: tuple[Case, tuple[Any, ...], Run] | None = None
        self._dont_care = settings.dont_care
        self.fixed_mode = _fixed_mode(module)
        self.description = _description(self.runner, exact)
        self._is_large = is_large(self.description.weights)  # then layers' outputs are kept only when they are needed

    def expect(self, case: Case, layers: Collection[str] = ()) -> Expected:
        """The glance that found a case acceptable serves as its float64 run, if that has nothing more to hold."""
        known, self._glanced = self._glanced, None
        is_known = known and not case.gradients and self._layers == layers and known[0].is_run_as(case)
        exact = known[2] if known and is_known and all(map(operator.is_, known[1], self._setup())) else None
        self._layers = layers
        return LiveExpected(self.runner, case, layers, Script(), self._dont_care, exact)

    def visible_modules(self) -> Collection[str]:
        parts = self.runner.module.named_modules()
        return [path for path, part in parts if path and not isinstance(part, torch.jit.ScriptModule)]

    def glance(self, case: Case, variates: Sequence[Any] = ()) -> Run:
        """A single float64 run, with no gradients, that is watched for coverage."""
        self._glanced, serves = None, not variates and not (self._layers and self._is_large)
        with refusing():
            forward = dataclasses.replace(case, gradients=False)
            run = self.runner.run(
                forward, Precision.FLOAT64, Script(variates, watch=True), self._layers if serves else ()
            )
        self._glanced = None if not serves else (case, self._setup(), run)
        return run

    def _setup(self) -> tuple[Any, ...]:
        """All that a run depends on, beside its case."""
        return self.runner.around, self.runner.left_out, self.runner.constants

    def users(self, case: Case) -> Mapping[str, Sequence[nn.Module]]:
        """For each input array, the modules that take it unchanged as their first argument."""
        runner, users = self.runner, defaultdict[str, list[nn.Module]](list)

        class Watch(Capture):
            def enter(self, path: str, module: nn.Module, args: Any, kwargs: Any) -> None:
                super().enter(path, module, args, kwargs)
                is_dense = args and isinstance(args[0], torch.Tensor) and args[0].layout == torch.strided
                given = runner.arguments if is_dense and not args[0].is_nested else {}
                equal = [name for name, tensor in given.items() if torch.equal(args[0], tensor)]
                same = [name for name in equal if given[name].data_ptr() == args[0].data_ptr()]
                for name in same or equal:  # labels may equal the tokens
                    users[name].append(module)

        with refusing():
            self.runner.run(case, Precision.FLOAT32, capture=Watch())
        for name in list(runner.arguments)[:1]:
            users[name].append(self.runner.module)
        return users


def make_exact(runner: TorchRunner, settings: Settings) -> tuple[list[str], list[Fault]]:
    """Gives the module the exact value of each declared constant. Returns their keys, and the faults in them."""
    state = runner.state
    exact, faults = exact_constants(state.weights | state.unstored, settings.constants)
    for key, value in exact.items():
        (state.weights if key in state.weights else state.unstored)[key] = value
    return list(exact), faults


def _description(runner: TorchRunner, exact: Collection[str]) -> Description:
    state, modules = runner.state, dict(runner.module.named_modules(remove_duplicate=False))
    first = {id(module): path for path, module in runner.module.named_modules()}
    layers = {path: first[id(module)] for path, module in modules.items() if path}
    sources = {path: site for path, part in modules.items() if (site := _defined_at(type(part)))}
    padding_rows = {
        state.aliases.get(key, key): part.padding_idx
        for path, part in modules.items()
        if isinstance(part, nn.Embedding | nn.EmbeddingBag) and part.padding_idx is not None
        for key in [f"{path}.weight".lstrip(".")]
    }
    return Description(
        state.weights, layers, state.trainable, state.types, state.aliases, exact, state.frozen, sources, padding_rows
    )


def _fixed_mode(module: nn.Module) -> Mode | None:
    """The mode in which the module was traced, if that matters. A trace ignores `train()` and `eval()`."""
    traced = [part for part in module.modules() if isinstance(part, torch.jit.TopLevelTracedModule)]
    graphs = "".join(str(part.inlined_graph) for part in traced)
    if not any(name in graphs for name in ("dropout", "batch_norm", "rrelu")):
        return None
    return "train" if traced[0].training else "eval"


def _defined_at(kind: type) -> Site | None:
    """The start of the constructor, if the class is the user's own."""
    code = getattr(inspect.unwrap(inspect.getattr_static(kind, "__init__")), "__code__", None)
    return Site(code.co_filename, code.co_firstlineno, 0) if code and is_users_file(code.co_filename) else None
