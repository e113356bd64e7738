"""Joins a port to a reference: chooses its backend, and works out which weights and layers correspond."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import jax
import torch
from flax import nnx

from chronax.transplant import TransplantError, matches
from parity.backends.jax.backend import JaxBackend
from parity.backends.jax.nnx.adapter import NnxAdapter
from parity.backends.jax.nnx.variables import needs_values
from parity.backends.torch.backend import TorchBackend
from parity.backends.torch.reference import make_exact
from parity.backends.torch.runner import TorchRunner
from parity.core.backend import Backend
from parity.core.correspondence import Correspondence, ValueMap, WeightMap
from parity.core.errors import pass_on
from parity.core.numerics import is_rounded
from parity.core.reference import Description
from parity.core.report import Fault
from parity.core.runs import owner_of
from parity.core.settings import Settings
from parity.core.words import dotted
from parity.matching.weights import loading_faults, plan_weights, training_faults

Builder = Callable[[nnx.Rngs], Any]


@dataclass(frozen=True)
class Connection:
    """A port that is ready to run. `faults` are those that show without running it."""

    port: Backend
    correspondence: Correspondence
    faults: Sequence[Fault] = ()
    hints: Sequence[str] = ()  # worth reading only if the comparison fails


class NoCorrespondence(Exception):
    """The two sides' weights do not correspond. `faults` says how, and `hints` what to do."""

    def __init__(self, faults: Sequence[Fault], hints: Sequence[str] = ()) -> None:
        super().__init__(faults[0].message)
        self.faults, self.hints = faults, hints


def connect(
    reference: Description, port: Any, settings: Settings, *, optimise: bool = False, widens: bool = False
) -> Connection:
    """`port` is an NNX or torch module, or a function from `nnx.Rngs` that builds one. The flags are `JaxBackend`'s."""
    built = port if isinstance(port, nnx.Module | torch.nn.Module) else _build(port, settings.weights != "loaded")
    if isinstance(built, torch.nn.Module):
        return _connect_torch(reference, built, settings)
    try:
        plan = plan_weights(reference, built, settings)
    except TransplantError as error:
        faults = [Fault(problem.path or "", problem.message) for problem in error.problems]
        advice = [line for line in str(error).splitlines()[1:] if not any(f.message in line for f in faults)]
        raise NoCorrespondence(faults, [" ".join(" ".join(advice).split())] if advice else []) from None
    if built is not port and needs_values(built, plan.sources):
        built = _build(port, abstract=False)
    names = {
        ours: reference.layers.get(theirs, theirs)
        for ours, theirs in plan.modules.items()
        if (theirs in reference.layers or "*" in theirs) and not _unpaired(theirs, settings)
    }
    adapter = NnxAdapter(built, names, settings.call_port, bool(settings.channels_last))
    stacked = [name for name in names.values() if "*" in name]
    layers = {*names.values(), *(path for path in reference.layers if any(_in_stack(path, s) for s in stacked))}
    own = {path: value for path, value in adapter.values.items() if path not in plan.sources}
    owners = {path: plan.modules[path[:-1]] for path in own if path[:-1] in plan.modules}
    rounded = tuple(dotted(path) for path, value in own.items() if is_rounded(value))
    faults = training_faults(reference, plan, adapter.trained)
    faults += loading_faults(reference, plan, adapter.values) if settings.weights == "loaded" else []
    correspondence = Correspondence(WeightMap(plan.sources, plan.forward, owners, rounded), ValueMap(frozenset(layers)))
    backend = JaxBackend(adapter, plan, optimise=optimise, widens=widens)
    return Connection(backend, correspondence, faults, [*plan.notes, *adapter.hints()])


def _build(builder: Builder, abstract: bool) -> Any:
    """Abstractly if possible: the weights get overwritten, and initialising them costs a compilation for each shape."""
    in_torch = []

    def build() -> Any:
        module = pass_on(builder, nnx.Rngs(0))
        if not isinstance(module, nnx.Module | torch.nn.Module):
            raise TypeError(f"port= must build a flax.nnx.Module, got {type(module).__name__}.")
        return in_torch.append(module) if isinstance(module, torch.nn.Module) else module

    try:
        with jax.enable_x64(not abstract):  # so that the constants that it computes are exact
            module = nnx.eval_shape(build) if abstract else build()
    except jax.errors.JAXTypeError:
        if not abstract:
            raise
        return _build(builder, abstract=False)
    return in_torch[0] if in_torch else module


def _connect_torch(reference: Description, port: torch.nn.Module, settings: Settings) -> Connection:
    runner = TorchRunner(port, settings.call_port)
    exact, faults = make_exact(runner, settings)
    ours, theirs = (
        {k: v.shape for k, v in weights.items() if k not in exact and not any(matches(k, p) for p in settings.ignore)}
        for weights in (runner.state.weights, reference.weights)
    )
    faults += [
        Fault(
            owner_of(key), f"{key} is {theirs.get(key, 'absent')} in the reference and {ours.get(key, 'absent')} here"
        )
        for key in theirs | ours
        if theirs.get(key) != ours.get(key)
    ]
    if faults:
        raise NoCorrespondence(faults)
    layers = frozenset(p for p, _ in port.named_modules() if p in reference.layers and not _unpaired(p, settings))
    weights = WeightMap({key: (key,) for key in sorted(ours)}, dict)
    return Connection(TorchBackend(runner, layers), Correspondence(weights, ValueMap(layers)))


def _unpaired(path: str, settings: Settings) -> bool:
    return any(matches(path, pattern) for pattern in settings.unpaired)


def _in_stack(path: str, stacked: str) -> bool:
    return matches(path, stacked) and path.count(".") == stacked.count(".")
