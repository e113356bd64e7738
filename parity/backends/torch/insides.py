"""The steps inside torch's fused operators. A port spells them out, and each step's value then has a twin.

`step(name, result, *operands)` records one, and returns the result.
"""

import math
from collections.abc import Callable
from typing import Any

import torch

Step = Callable[..., torch.Tensor]


def _dense(step: Step, bias: torch.Tensor, x: torch.Tensor, weight: torch.Tensor) -> None:
    product = step("mm", x @ weight, x, weight)
    step("add", product + bias, product, bias)


def _convolution(step: Step, x: torch.Tensor, weight: torch.Tensor, bias: torch.Tensor | None, *options: Any) -> None:
    if bias is not None:
        product = step("convolution", torch.convolution(x, weight, None, *options), x, weight)
        _affine(step, product, None, bias, (-1,) + (1,) * (weight.ndim - 2))


def _layer_norm(step: Step, x: torch.Tensor, shape: Any, weight: Any, bias: Any, eps: float) -> None:
    _affine(step, _standardised(step, x, x, tuple(range(-len(shape), 0)), eps), weight, bias, shape)


def _group_norm(step: Step, x: torch.Tensor, weight: Any, bias: Any, *sizes: Any) -> None:
    batch, _, _, groups, eps = sizes
    normal = _standardised(step, x, x.reshape(batch, groups, -1), (2,), eps)
    _affine(step, normal.reshape(x.shape), weight, bias, (-1,) + (1,) * (x.ndim - 2))


def _batch_norm(step: Step, x: torch.Tensor, weight: Any, bias: Any, mean: Any, variance: Any, *options: Any) -> None:
    training, _, eps = options
    shape = (-1,) + (1,) * (x.ndim - 2)
    if training:
        normal = _standardised(step, x, x, (0, *range(2, x.ndim)), eps)
    else:
        normal = _scaled(step, step("sub", x - mean.reshape(shape), x, mean), variance.reshape(shape), eps)
    _affine(step, normal, weight, bias, shape)


def _standardised(step: Step, source: torch.Tensor, x: torch.Tensor, axes: tuple[int, ...], eps: float) -> torch.Tensor:
    mean = step("mean", x.mean(axes, keepdim=True), source)
    centred = step("sub", x - mean, source, mean)
    squares = step("pow", centred**2, centred)
    return _scaled(step, centred, step("mean", squares.mean(axes, keepdim=True), squares), eps)


def _scaled(step: Step, centred: torch.Tensor, variance: torch.Tensor, eps: float) -> torch.Tensor:
    padded = step("add", variance + eps, variance)
    root = step("sqrt", padded.sqrt(), padded)
    step("rsqrt", 1 / root, padded)
    return step("div", centred / root, centred, root)


def _affine(step: Step, x: torch.Tensor, weight: Any, bias: Any, shape: Any) -> None:
    if weight is not None:
        x = step("mul", x * weight.reshape(shape), x, weight)
    if bias is not None:
        step("add", x + bias.reshape(shape), x, bias)


def _softmax(step: Step, x: torch.Tensor, axis: int, *options: Any) -> None:
    largest = step("max", x.amax(axis, keepdim=True), x)
    shifted = step("sub", x - largest, x, largest)
    powers = step("exp", shifted.exp(), shifted)
    step("sum", powers.sum(axis, keepdim=True), powers)


def _gelu(step: Step, x: torch.Tensor) -> None:
    error = step("erf", torch.erf(x / math.sqrt(2)), x)
    step("add", 1 + error, error)


def _silu(step: Step, x: torch.Tensor) -> None:
    step("sigmoid", x.sigmoid(), x)


INSIDES: dict[str, Callable[..., None]] = {
    "addmm": _dense,
    "convolution": _convolution,
    "native_layer_norm": _layer_norm,
    "native_group_norm": _group_norm,
    "native_batch_norm": _batch_norm,
    **dict.fromkeys(("_softmax", "_safe_softmax", "_log_softmax"), _softmax),
    "gelu": _gelu,
    "silu": _silu,
}
