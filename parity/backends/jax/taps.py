"""Taps: marks on the values that enter and leave a port's submodules. They survive jit, vmap, scan and remat."""

import contextlib
import contextvars
import itertools
import json
import re
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx
from jax.ad_checkpoint import checkpoint_name

from parity.backends.jax.randomness import is_key
from parity.core.errors import pass_on
from parity.core.runs import Kind
from parity.core.trees import map_leaves, named_arguments, named_leaves

Tap = Callable[[Any, str], Any]
# Called with each value and its label. The default leaves an identity equation in the jaxpr.
sink: contextvars.ContextVar[Tap] = contextvars.ContextVar("sink", default=checkpoint_name)
_inside: contextvars.ContextVar[bool] = contextvars.ContextVar("inside", default=False)

# What a label can mark, beside a tensor of some `Kind`.
CALL = "call"  # the start of a layer's call
FILLED_KEY = "filled key"  # a random key that the harness passes for a parameter that has a default
PASSED_KEY = "passed key"  # a random key that the port's caller passes to it

# Each of these flags, with its value in train mode.
MODE_FLAGS = {
    "deterministic": False,
    "use_running_average": False,
    "train": True,
    "training": True,
    "is_training": True,
    "inference": False,
}

_PREFIX = "parity:"
_SCOPE = re.compile(r"parity<(.*?)>")


class Label(NamedTuple):
    kind: str
    path: str
    leaf: int | str = 0


def mark(value: Any, label: Label) -> Any:
    return sink.get()(value, _PREFIX + json.dumps(label))


def read_label(text: Any) -> Label | None:
    """`None` for a name that is not ours."""
    return (
        Label(*json.loads(text.removeprefix(_PREFIX))) if isinstance(text, str) and text.startswith(_PREFIX) else None
    )


def scope_of(equation: Any, outer: str) -> str:
    """The innermost tapped module that `equation` was traced in."""
    return [outer, *_SCOPE.findall(str(equation.source_info.name_stack))][-1]


def tapped_call(path: str, method: Callable[..., Any], module: Any, args: Any, kwargs: Any) -> Any:
    """`method(module, *args, **kwargs)`, with taps under the reference's name for that layer, which is `path`."""
    mark(0, Label(CALL, path))
    for name, value in _plain_arguments(method, args, kwargs):
        mark(value, Label(Kind.LAYER_ARGUMENT, path, name))
    args, kwargs = _mark_floats((args, kwargs), Kind.LAYER_INPUT, path)
    try:
        with jax.named_scope(f"parity<{path}>"):
            output = pass_on(method, module, *args, **kwargs)
    except Exception as error:
        vars(error).setdefault("parity_path", path)
        raise
    return _mark_floats(output, Kind.LAYER, path)


@contextlib.contextmanager
def entering() -> Iterator[bool]:
    """Goes around each call of a port's method. Yields whether the call comes from outside the port."""
    from_outside, token = not _inside.get(), _inside.set(True)
    try:
        yield from_outside
    finally:
        _inside.reset(token)


def mark_passed_key(value: Any) -> Any:
    """`value`, marked if it is a key of either style."""
    is_either = _is_array(value) and (is_key(value) or (value.dtype == np.uint32 and value.shape[-1:] == (2,)))
    return mark(value, Label(PASSED_KEY, "")) if is_either else value


def _is_float(leaf: Any) -> bool:
    return _is_array(leaf) and jnp.issubdtype(leaf.dtype, jnp.inexact)


def _is_array(leaf: Any) -> bool:
    """A variable passes for the array that it holds, but is not one."""
    return isinstance(leaf, jax.Array) and not isinstance(leaf, nnx.Variable)


def _mark_floats(tree: Any, kind: Kind, path: str) -> Any:
    numbers = itertools.count()
    return map_leaves(lambda leaf: mark(leaf, Label(kind, path, next(numbers))) if _is_float(leaf) else leaf, tree)


def _plain_arguments(method: Callable[..., Any], args: Any, kwargs: Any) -> Iterator[tuple[str, Any]]:
    """The integers, masks, NumPy arrays and plain numbers that a call passes, by the names of their parameters."""
    for name, argument in named_arguments(method, (None, *args), kwargs).items():
        for place, leaf in named_leaves(argument) if name not in MODE_FLAGS else ():
            if _is_array(leaf) and not (_is_float(leaf) or is_key(leaf)):
                yield name + place, leaf
            elif isinstance(leaf, np.ndarray | np.generic) and leaf.dtype.kind in "biuf":
                yield name + place, np.array(leaf)
            elif isinstance(leaf, float) or (isinstance(leaf, int) and abs(leaf) < 2**31):
                yield name + place, leaf
