"""Rules for activations, constants, terms of sums, and the flow of gradients."""

from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch.nn import functional

from parity.core.arrays import is_float_tensor
from parity.diagnosis.edits.calls import Call, Change, setting
from parity.diagnosis.edits.edit import Flaw

_EXACT, _TANH = "exact", "the tanh approximation"
_GELUS: dict[str, Callable[[torch.Tensor], torch.Tensor]] = {
    _EXACT: functional.gelu,
    _TANH: lambda x: functional.gelu(x, approximate="tanh"),
    "the sigmoid approximation": lambda x: x * torch.sigmoid(1.702 * x),
}
_NAMES = ("relu", "gelu", "silu", "elu", "leaky_relu", "tanh", "sigmoid", "softplus", "selu", "mish", "relu6")
ACTIVATIONS = {name: getattr(functional, name) for name in _NAMES} | {"gelu's tanh approximation": _GELUS[_TANH]}
_SLOPES = {"leaky_relu": ("negative_slope", 0.01), "elu": ("alpha", 1.0), "softplus": ("beta", 1.0)}
_PRODUCTS = ("matmul", "bmm", "einsum", "sum", "mean", "cumsum")
_AUGMENTED = ("add_", "sub_", "mul_", "div_", "__iadd__", "__isub__", "__imul__", "__itruediv__", "__idiv__")
_SMALLEST_TERM = 1e-3  # a smaller one is there to keep something from zero


def activation(call: Call, result: Any) -> Iterator[Change]:
    if call.name == "gelu":
        was = _TANH if call.kwargs.get("approximate") == "tanh" else _EXACT
        for now in (form for form in _GELUS if form != was):
            yield Change(Flaw.GELU, "GELU", was, now, lambda call, now: _GELUS[now](call.x))
    if call.name in _SLOPES:
        keyword, default = _SLOPES[call.name]
        slope = float(call.get(1, keyword, default))
        yield Change(Flaw.SLOPE, f"{call.name}'s {keyword}", slope, 2 * slope or 0.01, setting(1, keyword))
    if call.name == "relu":
        yield Change(Flaw.SLOPE, "relu's slope below 0", 0.0, 0.01, lambda c, now: functional.leaky_relu(c.x, now))
    if call.name in (*_NAMES, "prelu", "hardswish", "hardtanh", "celu"):
        for now in (name for name in ACTIVATIONS if not name.startswith(call.name)):
            yield Change(Flaw.ACTIVATION, "the activation", call.name, now, lambda call, now: ACTIVATIONS[now](call.x))
        yield Change(Flaw.LEFT_OUT, call.name, "applied", "left out", lambda call, now: call.x.clone())


def constant(call: Call, result: Any) -> Iterator[Change]:
    """A number written in the code."""
    number = call.get(1, "min")
    roles = {"add": "term", "sub": "term", "mul": "factor", "div": "divisor", "pow": "exponent", "clamp": "bound"}
    if call.name in roles and is_float_tensor(result) and isinstance(number, int | float):
        was, run = float(number), setting(1, "min")
        if roles[call.name] in ("term", "bound") and 0 < was <= _SMALLEST_TERM:
            yield Change(Flaw.EPSILON, "epsilon", was, was / 10, run)
        else:
            yield Change(Flaw.CONSTANT, f"the constant {roles[call.name]}", was, 1.05 * was or 0.05, run)


def factor(call: Call, result: Any) -> Iterator[Change]:
    if call.name in ("softmax", "log_softmax", "scaled_dot_product_attention"):
        what = "the factor on the scores of a softmax"
        yield Change(Flaw.FACTOR, what, 1.0, 1.05, lambda call, now: call.on(_scaled(call.x, now)))
    if call.name in _PRODUCTS and is_float_tensor(result):
        yield Change(Flaw.FACTOR, f"the factor on the {call.name}", 1.0, 1.05, lambda call, now: call() * now)


def _scaled(scores: torch.Tensor, factor: float) -> torch.Tensor:
    return torch.where(scores.isinf(), scores, scores * factor)


def term(call: Call, result: Any) -> Iterator[Change]:
    """One of two tensors that are added, as in a residual connection."""
    if call.name == "add" and len(call.args) == 2 and all(map(is_float_tensor, call.args)):
        for number, which in enumerate(("first", "second")):
            yield Change(Flaw.LEFT_OUT, f"the {which} term of a sum", "added", "left out", _without_term(number))


def _without_term(number: int) -> Callable[[Call, Any], Any]:
    return lambda call, now: call.args[1 - number] + torch.zeros_like(call.args[number])


def in_place(call: Call, result: Any) -> Iterator[Change]:
    """JAX cannot change an array, so a port easily misses what such a call does to the other users of its input."""

    def on_copy(call: Call, now: str) -> Any:
        return call.on(call.x.clone())

    is_in_place = call.kwargs.get("inplace") or getattr(call.function, "__name__", "") in _AUGMENTED
    if is_in_place and is_float_tensor(result):
        was, now = "overwritten (it works in place)", "left as it is"
        yield Change(Flaw.IN_PLACE, f"the input of {call.name}", was, now, on_copy)


def gradient(call: Call, result: Any) -> Iterator[Change]:
    def tracked(call: Call, now: str) -> Any:
        with torch.enable_grad():
            return call()

    if call.name == "detach" and call.x.requires_grad:
        yield Change(Flaw.GRADIENT, "the gradient at a detach", "stopped", "let through", lambda call, now: call.x)
    elif not is_float_tensor(result):
        return
    elif not torch.is_grad_enabled():
        yield Change(Flaw.GRADIENT, f"the gradient through {call.name} in no_grad", "stopped", "let through", tracked)
    elif result.requires_grad and call.name in (*_PRODUCTS, *_NAMES, "var", "std", "sqrt", "softmax", "mul", "add"):
        what = f"the gradient through {call.name}"
        yield Change(Flaw.GRADIENT, what, "let through", "stopped", lambda call, now: call().detach().clone())


RULES = (activation, constant, factor, term, in_place, gradient)
