"""An NNX module as a port."""

import contextlib
import functools
import inspect
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from typing import Any

import flax.errors
import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx

from parity.backends.jax import taps
from parity.backends.jax.calling import Caller, Conventions
from parity.backends.jax.nnx.builds import quick_builds, real_builds
from parity.backends.jax.nnx.variables import Path, flat_values, trained_paths
from parity.backends.jax.randomness import is_key
from parity.core.backend import Build
from parity.core.errors import pass_on
from parity.core.numerics import Precision
from parity.core.trees import map_leaves
from parity.core.words import dotted


class NnxAdapter:
    """`names` gives the reference's path for each submodule that is to be tapped."""

    can_edit = True

    def __init__(self, module: nnx.Module, names: Mapping[Path, str], conventions: Conventions) -> None:
        self._original, self._names, call = module, names, conventions.call
        self._module = pass_on(nnx.clone, module)
        # In a plain call the harness passes the keys itself, so nothing comes from outside.
        self.caller = Caller(call or taps.entering()(type(module).__call__), conventions)
        for path, part in list(nnx.iter_modules(self._module)):
            if path and path in names and callable(part):
                vars(part)["_parity_path"] = names[path]
                object.__setattr__(part, "__class__", _tapped(type(part)))
        if call:
            object.__setattr__(self._module, "__class__", _entered(type(module)))
        self.trained: Collection[Path] | None = trained_paths(self._module)
        self.random: Collection[Path] = {path for path, _ in nnx.to_flat_state(nnx.state(self._module, nnx.RngState))}
        self.values: Mapping[Path, Any] = {
            path: _concrete(value, n) for n, (path, value) in enumerate(flat_values(self._module).items())
        }
        self._structure = functools.cache(self._make_structure)
        self.has_modes = self._structure(True, Precision.FLOAT64) != self._structure(False, Precision.FLOAT64)

    def assemble(self, values: Sequence[Any], train: bool, precision: Precision, key: Any = None) -> nnx.Module:
        graph, tree = self._structure(train, precision)
        return nnx.merge(graph, jax.tree.unflatten(tree, values))

    def read(self, port: nnx.Module) -> Mapping[Path, Any]:
        return pass_on(flat_values, port)

    def structure_of(self, port: nnx.Module) -> Any:
        return pass_on(nnx.graphdef, port)

    def tree(self, values: Mapping[Path, Any]) -> Any:
        return nnx.from_flat_state(dict(values))

    def flat(self, tree: Any) -> Mapping[Path, Any]:
        return dict(nnx.to_flat_state(tree))

    def parts(self) -> dict[str, nnx.Module]:
        return _parts(self._original, self._names)

    def edited(self, path: str, change: Callable[[nnx.Module], None]) -> "NnxAdapter":
        module = nnx.clone(self._original)
        change(_parts(module, self._names)[path])
        return NnxAdapter(module, self._names, self.caller.conventions)

    def builds(
        self, construct: Callable[[Any], Any], paths: Collection[Path], generator: np.random.Generator
    ) -> list[Iterator[Build]]:
        return [builds(construct, paths, generator) for builds in (quick_builds, real_builds)]

    def hints(self) -> list[str]:
        """Names the flags that look like a mode, and that `eval()` and `train()` leave as they are."""
        modules = [self.assemble(list(self.values.values()), train, Precision.FLOAT32) for train in (False, True)]
        pairs = zip(*(nnx.iter_modules(module) for module in modules), strict=True)
        stuck = [
            dotted((*path, flag))
            for (path, in_eval), (_, in_train) in pairs
            for flag in ("training", "is_training")
            if isinstance(vars(in_eval).get(flag), bool) and vars(in_eval)[flag] == vars(in_train)[flag]
        ]
        advice = "NNX sets only `deterministic` and `use_running_average`."
        return [f"The port's `eval()` and `train()` do not change {', '.join(stuck[:3])}. {advice}"] if stuck else []

    def _make_structure(self, train: bool, precision: Precision) -> Any:
        """The mode is set as users set it, by `train()` and `eval()` alone."""
        module = nnx.clone(self._module)
        pass_on(type(module).train if train else type(module).eval, module)
        if not precision.is_half:  # such a run takes the port as it is
            _set_precision(module, precision)
        graph, state = nnx.split(module)
        return graph, jax.tree.structure(state)


@functools.cache
def _tapped(cls: Any) -> type:
    """A subclass whose calls are tapped. The class itself is untouched."""

    @functools.wraps(cls.__call__)
    def call(self: Any, *args: Any, **kwargs: Any) -> Any:
        return taps.tapped_call(self._parity_path, _entry(cls.__call__), self, args, kwargs)

    return type(cls)(cls.__name__, (cls,), {"__call__": call, "__module__": cls.__module__})


@functools.cache
def _entered(cls: Any) -> type:
    """A subclass that sees the keys which `call_port` passes to any of its methods."""
    names = [name for name in dir(cls) if (name == "__call__" or name[0] != "_") and name not in dir(nnx.Module)]
    methods = {name: inspect.getattr_static(cls, name) for name in names}
    wrapped = {name: _entry(method) for name, method in methods.items() if inspect.isfunction(method)}
    return type(cls)(cls.__name__, (cls,), wrapped | {"__module__": cls.__module__})


@functools.cache
def _entry(method: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(method)
    def call(*args: Any, **kwargs: Any) -> Any:
        with taps.entering() as from_outside:
            args, kwargs = map_leaves(_mark_keys, (args, kwargs)) if from_outside else (args, kwargs)
            return pass_on(method, *args, **kwargs)

    return call


def _mark_keys(argument: Any) -> Any:
    for _, node in nnx.iter_graph(argument) if isinstance(argument, nnx.Rngs | nnx.RngStream) else ():
        if isinstance(node, nnx.RngKey):
            with contextlib.suppress(flax.errors.TraceContextError):  # made outside the call, so it cannot draw in it
                node.set_value(taps.mark_passed_key(node.get_value()))
    return taps.mark_passed_key(argument)


def _parts(module: nnx.Module, names: Mapping[Path, str]) -> dict[str, nnx.Module]:
    return {"": module} | {names[path]: part for path, part in nnx.iter_modules(module) if path in names}


def _concrete(value: Any, number: int) -> Any:
    if not isinstance(value, jax.ShapeDtypeStruct):
        return value if is_key(value) else np.asarray(value)
    if is_key(value):
        data = jax.eval_shape(jax.random.key_data, value)
        seeds = np.random.default_rng(number).integers(2**32, size=data.shape, dtype=np.uint32)
        return jax.random.wrap_key_data(seeds, dtype=value.dtype)
    return np.broadcast_to(np.zeros((), value.dtype), value.shape)


def _set_precision(module: nnx.Module, precision: Precision) -> None:
    """Layers such as `nnx.Embed` and the recurrent cells remember the dtype that their weights were built in."""
    for _, part in nnx.iter_modules(module):
        built_in = vars(part).get("param_dtype")
        for name in ("dtype", "param_dtype"):
            dtype = vars(part).get(name)
            is_float = isinstance(dtype, type | np.dtype) and jnp.issubdtype(dtype, jnp.floating)
            if is_float and (dtype == built_in or np.dtype(dtype).itemsize >= 4):
                setattr(part, name, precision.value[0])
