"""Edits to the NNX port. Each costs a compilation. They go by Flax's names: `kernel`, `bias`, `epsilon` and so on."""

import contextlib
import functools
import inspect
import itertools
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import jax
import jax.numpy as jnp
from flax import nnx
from torch import nn

from parity.diagnosis.edits.edit import Edit, Flaw, Side, on_first

Change = Callable[[Any], None]
_ONE_PASS, _TWO_PASSES = "one pass", "two passes"


def port_edits(parts: Mapping[str, nnx.Module], reference: nn.Module) -> Iterator[Edit]:
    """`parts` holds the port's modules by the paths of their counterparts in `reference`."""
    theirs = dict(reference.named_modules())
    for path, part in parts.items():
        if path in theirs and callable(part):
            for flaw, what, was, now, change in (*_variance(part, theirs[path]), *_options(part), *_weights(part)):
                yield Edit(flaw, what, was, now, (path,), change, Side.PORT)
            yield from _structure(path, part, theirs[path], parts)


def _variance(part: Any, theirs: nn.Module) -> Iterator[tuple[Flaw, str, Any, Any, Change]]:
    """Its opposite in the reference is no equal: it only makes the reference's own rounding larger."""
    what = "the way to the variance"
    if hasattr(part, "use_fast_variance"):
        was, now = (_ONE_PASS, _TWO_PASSES)[:: 1 if part.use_fast_variance else -1]
        yield Flaw.VARIANCE_FORM, what, was, now, _setting("use_fast_variance", not part.use_fast_variance)
    elif isinstance(theirs, nn.LayerNorm) and all(hasattr(part, name) for name in ("scale", "bias", "epsilon")):
        for now in (_ONE_PASS, _TWO_PASSES):
            yield Flaw.VARIANCE_FORM, what, "as written", now, _calling(functools.partial(_layer_norm, now))


def is_stabilising(edit: Edit) -> bool:
    return edit.now == _TWO_PASSES


def _layer_norm(passes: str, call: Any, norm: Any, x: jax.Array) -> jax.Array:
    mean = functools.partial(jnp.mean, axis=tuple(range(-norm.scale.ndim, 0)), keepdims=True)
    variance = jnp.maximum(mean(x**2) - mean(x) ** 2, 0) if passes == _ONE_PASS else mean((x - mean(x)) ** 2)
    return (x - mean(x)) * jax.lax.rsqrt(variance + norm.epsilon) * norm.scale[...] + norm.bias[...]


def _options(part: Any) -> Iterator[tuple[Flaw, str, Any, Any, Change]]:
    numbers = {"epsilon": (Flaw.EPSILON, 0.1), "momentum": (Flaw.MOMENTUM, 0.9), "rate": (Flaw.DROPOUT_RATE, 0.5)}
    for name, (flaw, factor) in (numbers | {"negative_slope": (Flaw.SLOPE, 2)}).items():
        if isinstance(was := getattr(part, name, None), float) and was:
            yield flaw, name, was, was * factor, _setting(name, was * factor)
    parameters = inspect.signature(type(part).__call__).parameters
    for flag in ("deterministic", "use_running_average"):
        if flag in parameters and hasattr(part, flag):
            yield Flaw.MODE, flag, "as the mode is", "always true", _calling(functools.partial(_flagged, flag))
    if inspect.isroutine(activation := getattr(part, "activation", None)):
        yield Flaw.ACTIVATION, "the activation", activation.__name__, "elu", _setting("activation", jax.nn.elu)
        if activation.__name__ == "gelu":
            yield Flaw.GELU, "GELU", "as written", "the tanh approximation", _setting("activation", jax.nn.gelu)


def _flagged(flag: str, call: Any, part: Any, *args: Any, **kwargs: Any) -> Any:
    return call(part, *args, **kwargs | {flag: True})


def _weights(part: Any) -> Iterator[tuple[Flaw, str, Any, Any, Change]]:
    if isinstance(getattr(part, "bias", None), nnx.Param):
        yield Flaw.DROPPED_WEIGHT, "bias", "added", "dropped", _using("bias", jnp.zeros_like)
    if isinstance(kernel := getattr(part, "kernel", None), nnx.Param) and len(shape := kernel.shape) > 1:
        if shape[-1] == shape[-2] > 1:
            yield Flaw.KERNEL, "kernel", "as stored", "transposed", _using("kernel", jnp.matrix_transpose)
        if isinstance(part, nnx.Conv | nnx.ConvTranspose) and shape[0] > 1:
            yield Flaw.KERNEL, "kernel", "as stored", "flipped", _using("kernel", lambda kernel: kernel[::-1])


def _structure(path: str, part: Any, theirs: nn.Module, parts: Mapping[str, nnx.Module]) -> Iterator[Edit]:
    def at_output(flaw: Flaw, what: str, was: str | float, now: str | float, change: Any) -> Edit:
        def call(call: Any, *args: Any, **kwargs: Any) -> Any:
            return on_first(lambda y: change(y) if isinstance(y, jax.Array) else y, call(*args, **kwargs))

        return Edit(flaw, what, was, now, (path,), _calling(call), Side.PORT)

    yield at_output(Flaw.FACTOR, "the factor on the output", 1.0, 1.05, lambda y: 1.05 * y)
    yield at_output(Flaw.GRADIENT, "the output's gradient", "let through", "stopped", jax.lax.stop_gradient)
    yield at_output(Flaw.ADDED, "the output", "returned as it is", "put through an extra tanh", jnp.tanh)
    if "Norm" in type(theirs).__name__:
        yield Edit(Flaw.LEFT_OUT, path, "applied", "left out", (path,), _calling(lambda _, __, x, **___: x), Side.PORT)
    own = {name: child for name, child in vars(part).items() if isinstance(child, nnx.Module) and callable(child)}
    paths = {name: p for name, child in own.items() for p, known in parts.items() if known is child}
    shapes = {name: jax.tree.map(jnp.shape, nnx.to_pure_dict(nnx.state(own[name], nnx.Param))) for name in paths}
    for first, second in itertools.combinations(paths, 2):
        if type(own[first]) is type(own[second]) and shapes[first] and shapes[first] == shapes[second]:
            what, modules = f"the order of {paths[first]} and {paths[second]}", (path, paths[first], paths[second])
            change = _calling(functools.partial(_exchanged, first, second))
            yield Edit(Flaw.SWAP, what, "as written", "swapped", modules, change, Side.PORT)


def _exchanged(first: str, second: str, call: Any, part: Any, *args: Any, **kwargs: Any) -> Any:
    with _holding(part, {first: getattr(part, second), second: getattr(part, first)}):
        return call(part, *args, **kwargs)


def _using(name: str, change: Callable[[jax.Array], jax.Array]) -> Change:
    def call(call: Any, part: Any, *args: Any, **kwargs: Any) -> Any:
        with _holding(part, {name: nnx.Param(change(getattr(part, name)[...]))}):
            return call(part, *args, **kwargs)

    return _calling(call)


@contextlib.contextmanager
def _holding(part: Any, attributes: Mapping[str, Any]) -> Iterator[None]:
    before = {name: getattr(part, name) for name in attributes}
    vars(part).update(attributes)
    try:
        yield
    finally:
        vars(part).update(before)


def _setting(name: str, value: Any) -> Change:
    return lambda part: setattr(part, name, value)


def _calling(replacement: Callable[..., Any]) -> Change:
    """Has `replacement(original __call__, module, *args, **kwargs)` answer the calls of one module."""

    def change(part: Any) -> None:
        cls: Any = type(part)

        @functools.wraps(cls.__call__)
        def call(self: Any, *args: Any, **kwargs: Any) -> Any:
            return replacement(cls.__call__, self, *args, **kwargs)

        object.__setattr__(part, "__class__", type(cls)(cls.__name__, (cls,), {"__call__": call}))

    return change
