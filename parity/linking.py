"""Joins a port to a reference: which weights go where, and which layers correspond."""

from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from typing import Any

import jax
import numpy as np
import torch
from flax import nnx

import chronax.transplant
from chronax.transplant import Plan, TransplantError
from parity.constants import make_exact, matches
from parity.jax_side.calling import Caller
from parity.jax_side.runner import JaxSide
from parity.jax_side.variables import needs_values
from parity.nests import to_numpy
from parity.report import Fault
from parity.runs import Arrays, Kind, Precision, Slot, is_rounded, owner_of
from parity.settings import Settings
from parity.sides import PortSide
from parity.tolerance import Difference, allowance, distance, scale_of
from parity.torch_side.as_port import TorchPort
from parity.torch_side.runner import TorchSide


@dataclass(frozen=True)
class Description:
    """What a port is joined to: a live reference, or a recording of one."""

    weights: Arrays
    layers: Mapping[str, str]  # each submodule's path -> the first path under which that module is found
    trainable: Collection[str]
    types: Mapping[str, tuple[str, ...]] | None = None
    aliases: Mapping[str, str] = field(default_factory=dict)
    exact: Collection[str] = ()  # the keys of declared constants


@dataclass
class Link:
    """`port` is `None` if the weights do not correspond, and then `faults` says why."""

    port: PortSide | None = None
    paths: set[str] = field(default_factory=set)  # the reference's submodules that have a counterpart
    held: set[str] = field(default_factory=set)  # the state keys that the port holds
    rounded: list[str] = field(default_factory=list)  # the port's own float32 constants
    faults: list[Fault] = field(default_factory=list)
    hints: list[str] = field(default_factory=list)  # worth reading only if the comparison fails


def describe(side: TorchSide, exact: Collection[str]) -> Description:
    modules = dict(side.module.named_modules(remove_duplicate=False))
    first = {id(module): path for path, module in side.module.named_modules()}
    types = {path: tuple(kind.__name__ for kind in type(module).__mro__) for path, module in modules.items()}
    layers = {path: first[id(module)] for path, module in modules.items() if path}
    return Description(side.state.weights, layers, side.state.trainable, types, side.state.aliases, exact)


def link(
    reference: Description, port: Any, settings: Settings, *, optimise: bool = False, widens: bool = False
) -> Link:
    """`port` is a module of either kind, or a function from `nnx.Rngs` that builds one. The flags are `JaxSide`'s."""
    built = port if isinstance(port, nnx.Module | torch.nn.Module) else _build(port, settings.weights != "loaded")
    if isinstance(built, torch.nn.Module):
        return _link_torch(reference, built, settings)
    try:
        plan = _plan(reference, built, settings)
    except TransplantError as error:
        faults = [Fault(problem.path or "", problem.message) for problem in error.problems]
        advice = [line for line in str(error).splitlines()[1:] if not any(f.message in line for f in faults)]
        return Link(faults=faults, hints=[" ".join(" ".join(advice).split())] if advice else [])
    if built is not port and needs_values(built, plan.sources):
        built = _build(port, abstract=False)
    modules = {
        ours: reference.layers.get(theirs, theirs)
        for ours, theirs in plan.modules.items()
        if (theirs in reference.layers or "*" in theirs) and not _unpaired(theirs, settings)
    }
    caller = Caller(settings.call_port, bool(settings.channels_last))
    side = JaxSide(built, plan, modules, caller, optimise=optimise, widens=widens)
    stacked = [name for name in modules.values() if "*" in name]
    paths = set(modules.values()) | {path for path in reference.layers if any(_in_stack(path, s) for s in stacked)}
    own = {path: value for path, value in side.variables.values.items() if path not in plan.sources}
    rounded = [_dotted(path) for path, value in own.items() if is_rounded(value)]
    faults = _training_faults(reference, side) + (
        _loading_faults(reference, side) if settings.weights == "loaded" else []
    )
    return Link(side, paths, {key for keys in plan.sources.values() for key in keys}, rounded, faults, list(plan.notes))


def _build(builder: Callable[[nnx.Rngs], Any], abstract: bool) -> Any:
    """Abstractly if possible: the weights get overwritten, and initialising them costs a compilation for each shape."""
    in_torch = []

    def build() -> Any:
        module = builder(nnx.Rngs(0))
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


def _plan(reference: Description, port: nnx.Module, settings: Settings) -> Plan:
    """A declared constant is transplanted if the port stores it, and left out if the port computes it."""

    def plan(*also_ignored: str) -> Plan:
        return chronax.transplant.plan(
            reference.weights,
            port,
            types=reference.types,
            aliases=reference.aliases,
            rename=settings.rename,
            ignore=[*settings.ignore, *also_ignored],
        )

    try:
        return plan()
    except TransplantError:
        if not (stored := [key for key in reference.exact if key in reference.weights]):
            raise
        return plan(*stored)


def _link_torch(reference: Description, port: torch.nn.Module, settings: Settings) -> Link:
    side = TorchSide(port, settings.call_port)
    exact, faults = make_exact(side.state, settings.constants)
    ours, theirs = (
        {k: v.shape for k, v in weights.items() if k not in exact and not any(matches(k, p) for p in settings.ignore)}
        for weights in (side.state.weights, reference.weights)
    )
    faults += [
        Fault(
            owner_of(key), f"{key} is {theirs.get(key, 'absent')} in the reference and {ours.get(key, 'absent')} here"
        )
        for key in theirs | ours
        if theirs.get(key) != ours.get(key)
    ]
    if faults:
        return Link(faults=faults)
    side.paths = paths = {p for p, _ in port.named_modules() if p in reference.layers and not _unpaired(p, settings)}
    return Link(TorchPort(side), paths, set(ours))


def _training_faults(reference: Description, side: JaxSide) -> list[Fault]:
    """Differences that no single call shows, and that training would."""
    untrained = [
        Fault(owner_of(key), f"{key} is trained in the reference, but {_dotted(path)} is not an nnx.Param")
        for path, keys in side.plan.sources.items()
        for key in keys[:1]
        if key in reference.trainable and not side.is_trained(path)
    ]
    untied = [
        Fault(
            owner_of(next((alias for alias, first in reference.aliases.items() if first == key), key)),
            f"the reference ties {key}, but the port holds copies that training would part: "
            + ", ".join(map(_dotted, paths)),
        )
        for key, paths in side.plan.untied
        if key in reference.trainable
    ]
    return untrained + untied


def _loading_faults(reference: Description, side: JaxSide) -> list[Fault]:
    faults = []
    for path, expected in side.plan.forward(reference.weights).items():
        key, actual, scale = side.plan.sources[path][0], to_numpy(side.variables.values[path]), scale_of(expected)
        limit = allowance(0, scale, Precision.FLOAT32)
        difference = Difference(Slot(Kind.STATE, key), distance(expected, actual), limit, scale, expected, actual)
        if not difference.ok:
            how = " It holds the transpose." if np.array_equal(actual.T, expected) else ""
            faults.append(Fault(owner_of(key), f"{_dotted(path)} does not hold {key}.{how}", difference=difference))
    return faults


def _unpaired(path: str, settings: Settings) -> bool:
    return any(matches(path, pattern) for pattern in settings.unpaired)


def _in_stack(path: str, stacked: str) -> bool:
    return fnmatchcase(path, stacked) and path.count(".") == stacked.count(".")


def _dotted(path: tuple[Any, ...]) -> str:
    return ".".join(map(str, path))
