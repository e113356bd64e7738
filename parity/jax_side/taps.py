"""Marks the values that enter and leave a port's submodules. The marks survive jit, vmap, scan and remat."""

import contextvars
import functools
import itertools
import json
import re
from collections.abc import Callable, Mapping
from typing import Any

import jax
import jax.numpy as jnp
from flax import nnx
from jax.ad_checkpoint import checkpoint_name

from parity.nests import map_leaves
from parity.runs import Kind

Tap = Callable[[Any, str], Any]
# Called with each value and its label. The default leaves an identity equation in the jaxpr.
sink: contextvars.ContextVar[Tap] = contextvars.ContextVar("sink", default=checkpoint_name)

_PREFIX = "parity:"
_SCOPE = re.compile(r"parity<(.*?)>")


def instrument(module: nnx.Module, paths: Mapping[tuple[Any, ...], str]) -> None:
    """Taps the submodules of `module` that are in `paths`, under the reference's names. Their classes are untouched."""
    for path, part in list(nnx.iter_modules(module)):
        if path and path in paths and callable(part):
            vars(part)["_parity_path"] = paths[path]
            object.__setattr__(part, "__class__", _tapped(type(part)))


def read_label(label: Any) -> tuple[Kind, str, int] | None:
    """The kind, module path and leaf number in a tap's label, or `None` for a name that is not ours."""
    if not (isinstance(label, str) and label.startswith(_PREFIX)):
        return None
    kind, path, leaf = json.loads(label.removeprefix(_PREFIX))
    return Kind(kind), path, leaf


def scope_of(equation: Any, outer: str) -> str:
    """The innermost tapped module that `equation` was traced in."""
    return [outer, *_SCOPE.findall(str(equation.source_info.name_stack))][-1]


@functools.cache
def _tapped(cls: Any) -> type:
    @functools.wraps(cls.__call__)
    def call(self: Any, *args: Any, **kwargs: Any) -> Any:
        path = self._parity_path
        args, kwargs = _mark((args, kwargs), Kind.LAYER_INPUT, path)
        try:
            with jax.named_scope(f"parity<{path}>"):
                output = cls.__call__(self, *args, **kwargs)
        except Exception as error:
            vars(error).setdefault("parity_path", path)
            raise
        return _mark(output, Kind.LAYER, path)

    return type(cls)(cls.__name__, (cls,), {"__call__": call, "__module__": cls.__module__})


def _mark(nest: Any, kind: Kind, path: str) -> Any:
    numbers = itertools.count()

    def mark(leaf: Any) -> Any:
        is_array = isinstance(leaf, jax.Array) and not isinstance(leaf, nnx.Variable)
        if not (is_array and jnp.issubdtype(leaf.dtype, jnp.inexact)):
            return leaf
        return sink.get()(leaf, _PREFIX + json.dumps([kind, path, next(numbers)]))

    return map_leaves(mark, nest)
