"""Joins a port to a reference: chooses its backend, and works out which weights and layers correspond."""

import contextlib
import functools
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import torch
from flax import nnx

from chronax.transplant import TransplantError, matches
from parity.backends.jax.adapter import Adapter
from parity.backends.jax.backend import JaxBackend
from parity.backends.jax.calling import Conventions
from parity.backends.jax.kinds import Converter, Style, adapter_for, hollow, style_of
from parity.backends.jax.nnx.adapter import NnxAdapter
from parity.backends.jax.nnx.variables import needs_values
from parity.backends.torch.backend import TorchBackend
from parity.backends.torch.reference import make_exact
from parity.backends.torch.runner import TorchRunner
from parity.core.backend import Backend
from parity.core.case import Inputs
from parity.core.correspondence import Correspondence, ValueMap, WeightMap
from parity.core.errors import PortError, Unfit, blaming_user, pass_on
from parity.core.memory import make_room
from parity.core.numerics import Half, Precision
from parity.core.reference import Description
from parity.core.report import Fault
from parity.core.runs import owner_of
from parity.core.settings import Settings
from parity.core.words import some
from parity.matching.conversion import Conversion, state_for
from parity.matching.transfer import Transfer, Transplant
from parity.matching.weights import computed_weights, loading_hints, plan_weights, training_faults


class Builder(NamedTuple):
    """Stands for the port that `build(rngs)` gives."""

    build: Callable[[nnx.Rngs], Any]


@dataclass(frozen=True)
class Connection:
    """A port that is ready to run. `faults` are those that show without running it."""

    port: Backend
    correspondence: Correspondence
    faults: Sequence[Fault] = ()
    hints: Sequence[str] = ()  # worth reading only if the comparison fails
    notes: Sequence[str] = ()
    transfer: Transfer | None = None
    style: Style | None = None
    storage: Precision | None = None  # the half-precision type of the port's weights, if they have one


class NoCorrespondence(Exception):
    """The two sides' weights do not correspond. `faults` says how."""

    def __init__(self, faults: Sequence[Fault], error: TransplantError | None = None) -> None:
        super().__init__(faults[0].message)
        self.faults, self.error = faults, error


class _Link(NamedTuple):
    """A port's adapter, and how it gets its weights. `modules` gives the reference's path for each paired module."""

    adapter: Adapter
    transfer: Transfer
    modules: Mapping[Any, str] = {}
    hints: Sequence[str] = ()
    notes: Sequence[str] = ()
    in_half: Callable[[Half], Adapter] | None = None


def connect(
    reference: Description, port: Any, settings: Settings, example: Inputs, *, optimise: bool, widens: bool
) -> Connection:
    """`port` is a JAX port, a torch module, or a `Builder` of either. The flags are `JaxBackend`'s."""
    built = _build(port, settings.weights != "loaded" and not settings.convert) if isinstance(port, Builder) else port
    if isinstance(built, torch.nn.Module):
        return _connect_torch(reference, built, settings)
    how = Conventions(settings.call_port, bool(settings.channels_last), bool(settings.per_sample))
    side = _Port(reference, built, port, settings, how, example)
    adapter, transfer, modules, hints, notes, in_half = side.link()
    trained = adapter.trained
    if trained is None:
        trained = {path for path, keys in transfer.sources.items() if not set(keys).isdisjoint(reference.learnt)}
    stacked = [name for name in _tapped(reference, modules, settings).values() if "*" in name]
    layers = {*_tapped(reference, modules, settings).values()}
    layers |= {path for path in reference.layers if any(_in_stack(path, each) for each in stacked)}
    own = {path: value for path, value in adapter.values.items() if path not in transfer.sources}
    weights = WeightMap(
        transfer.sources,
        transfer.forward,
        {path: modules[path[:-1]] for path in own if path[:-1] in modules},
        transfer.rounded
        if transfer.sources or settings.weights != "loaded"
        else functools.cache(lambda: computed_weights(reference, own)),
        transfer.direction,
        transfer.notes,
        is_users=bool(settings.convert) or (settings.weights == "loaded" and not transfer.sources),
    )
    faults = training_faults(reference, transfer, trained, side.style is Style.NNX) if settings.gradients else []
    backend = JaxBackend(adapter, transfer, trained, optimise=optimise, widens=widens, in_half=in_half)
    hints = [*hints, *(adapter.hints() if isinstance(adapter, NnxAdapter) else ())]
    correspondence = Correspondence(weights, ValueMap(frozenset(layers)))
    kinds = (adapter.values[path].dtype for path in transfer.sources or adapter.values)
    storage = next(filter(None, map(Precision.half_named, kinds)), None)
    return Connection(backend, correspondence, faults, hints, notes, transfer, side.style, storage)


class _Port:
    """Finds how `port` gets its weights. `given` is the port itself, or its builder."""

    def __init__(
        self, reference: Description, port: Any, given: Any, settings: Settings, how: Conventions, example: Inputs
    ) -> None:
        self.style, self._held = style_of(port), port
        if self.style in (Style.LINEN, Style.FUNCTION):
            is_bound = self.style is Style.LINEN and port.scope is not None
            port, self._held = port.unbind() if is_bound else (port, None)
        self._reference, self._port, self._given, self._settings = reference, port, given, settings
        self._how, self._example = how, example

    def link(self) -> _Link:
        convert = self._settings.convert
        if self._settings.weights == "loaded" and (self._held is not None or not convert):
            return self._as_loaded()
        if convert or self.style is Style.FUNCTION:
            return self._converted(convert or dict)
        try:
            return self._by_names()
        except TransplantError as error:
            raise NoCorrespondence([Fault(each.path or "", each.message) for each in error.problems], error) from None

    def _adapter(self, weights: Any, modules: Mapping[Any, str] | None = None) -> Adapter:
        names = _tapped(self._reference, modules or {}, self._settings)
        return adapter_for(self._port, weights, names, self._how, self._example)

    def _converted(self, convert: Callable[..., Any]) -> _Link:
        reference, converter = self._reference, Converter(convert, self._port)

        def weights_in(precision: Precision | Half) -> Any:
            make_room(reference.weights)
            return converter.weights(state_for(reference.weights, reference.aliases, precision))

        converter.check(weights_in(Precision.FLOAT32), self._initial() if self.style is Style.LINEN else self._held)
        transfer = Conversion(converter, reference.weights, reference.aliases, self._settings.gradients)

        @functools.cache
        def adapter_in(precision: Precision | Half) -> Adapter:
            return self._adapter(hollow(weights_in(precision), transfer.sources))

        return _Link(adapter_in(Precision.FLOAT32), transfer, in_half=adapter_in)

    def _by_names(self) -> _Link:
        if self.style is Style.NNX:
            plan, tables = plan_weights(self._reference, self._port, self._settings)
            if isinstance(self._given, Builder) and needs_values(self._port, plan.sources):
                self._port = _build(self._given, abstract=False)
            weights, modules, transfer = self._port, plan.modules, Transplant(plan)
        else:
            mirror = self._mirror()
            plan, tables = plan_weights(self._reference, mirror.module, self._settings)
            weights, modules, transfer = self._held, {}, Transplant(plan, mirror.paths)
            if weights is None:
                is_filled = len(jax.tree.leaves(mirror.tree)) == len(transfer.sources)
                weights = mirror.tree if is_filled else self._initialise()
        note = f"The port does not hold {some(tables)}, so it was checked only against the values stored there."
        return _Link(self._adapter(weights, modules), transfer, modules, plan.notes, [note] if tables else [])

    def _as_loaded(self) -> _Link:
        """Where names show that the port holds exactly the reference's weights, they pair its layers and gradients."""
        if self.style is Style.LINEN and self._held is None:
            raise Unfit('For weights="loaded", a Linen module must hold its variables: pass `module.bind(variables)`.')
        hints: Sequence[str] = ()
        try:
            named = self._by_names() if self.style is not Style.FUNCTION else None
        except TransplantError:
            named = None
        if named and not (hints := loading_hints(self._reference, named.transfer, named.adapter.values)):
            return named
        note = "The port ran with the weights that it holds, so the gradients and the state of those were not compared."
        return _Link(self._adapter(self._held), Transfer(), {}, hints, [note])

    def _mirror(self) -> Any:
        if self.style is Style.LINEN:
            from chronax.transplant import linen

            return linen.mirror(self._port, self._initialise)
        from chronax.transplant import equinox

        return equinox.mirror(self._port)

    def _initialise(self) -> Any:
        from parity.backends.jax.linen import initialise

        return initialise(self._port, self._how, self._example, jax.random.key(0))

    def _initial(self) -> Any:
        """The variables that a Linen port needs. If it raises, that is for the first case to report."""
        with contextlib.suppress(PortError), blaming_user(lambda error: PortError("", error)):
            return jax.eval_shape(self._initialise)
        return None


def _build(builder: Builder, abstract: bool) -> Any:
    """Abstractly if possible: the weights get overwritten, and initialising them costs a compilation for each shape."""
    others = []

    def build() -> Any:
        port = pass_on(builder.build, nnx.Rngs(0))
        if not (style_of(port) or isinstance(port, torch.nn.Module)):
            raise TypeError(
                f"port= must build an NNX, Linen or Equinox module or a function, got {type(port).__name__}."
            )
        return port if isinstance(port, nnx.Module) else others.append(port)

    try:
        with jax.enable_x64(not abstract):  # so that the constants that it computes are exact
            module = nnx.eval_shape(build) if abstract else build()
    except jax.errors.JAXTypeError:
        if not abstract:
            raise
        return _build(builder, abstract=False)
    if abstract and others and not isinstance(others[0], torch.nn.Module):
        return _build(builder, abstract=False)
    return others[0] if others else module


def _tapped(reference: Description, modules: Mapping[Any, str], settings: Settings) -> dict[Any, str]:
    return {
        ours: reference.layers.get(theirs, theirs)
        for ours, theirs in modules.items()
        if (theirs in reference.layers or "*" in theirs) and not _unpaired(theirs, settings)
    }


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
