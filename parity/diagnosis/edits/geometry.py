"""Rules for padding, masks and the order of axes."""

import functools
from collections.abc import Iterator
from typing import Any

import torch
from torch.nn import functional

from parity.core.arrays import is_float_tensor
from parity.diagnosis.edits.calls import Call, Change, setting
from parity.diagnosis.edits.edit import Flaw

_FILLS = {"constant": "zeros", "reflect": "reflected", "replicate": "the edge value", "circular": "circular"}
_MODES = {fill: mode for mode, fill in _FILLS.items()}
_SAME, _VALID, _CAUSAL = '"SAME"', '"VALID"', "all on the left"
_GROUPS = Flaw.GROUPED_HEADS, "the order of repeated heads", "0 0 1 1 (jnp.repeat)", "0 1 0 1 (jnp.tile)"


def pad(call: Call, result: Any) -> Iterator[Change]:
    def refilled(call: Call, now: str) -> torch.Tensor:
        return functional.pad(call.x, call.get(1, "pad"), _MODES[now])

    def mirrored(call: Call, now: str) -> torch.Tensor:
        widths = call.get(1, "pad")
        return call.set(1, "pad", [widths[n ^ 1] for n in range(len(widths))])()

    if call.name == "pad" and any(widths := tuple(call.get(1, "pad"))):
        was = "a constant" if call.get(3, "value") else _FILLS[call.get(2, "mode", "constant")]
        yield from (Change(Flaw.PADDING, "the padding", was, now, refilled) for now in _MODES if now != was)
        if widths[::2] != widths[1::2]:
            yield Change(Flaw.PADDING, "the padding", "as written", "on the other side", mirrored)


def convolution(call: Call, result: Any) -> Iterator[Change]:
    if call.name in ("conv1d", "conv2d", "conv3d") and max(call.get(1, "weight").shape[2:]) > 1:
        padding = call.get(4, "padding", 0)
        refills = [fill for fill in _MODES if fill != "zeros"] if any(_widths(call, "")) else []
        was = f"{padding!r}" if isinstance(padding, str) else f"{list(_each(call, padding))} zeros on both sides"
        for now in (_SAME, *((_VALID, _CAUSAL, *refills) if refills else ())):
            yield Change(Flaw.PADDING, "the padding", was, now, _repadded)


def _repadded(call: Call, now: str) -> torch.Tensor:
    return call.set(4, "padding", 0).on(functional.pad(call.x, _widths(call, now), _MODES.get(now, "constant")))


def _widths(call: Call, now: str) -> list[int]:
    """A convolution's padding in the form that `pad` takes: left and right, from the last axis backwards."""
    sizes, padding = call.get(1, "weight").shape[2:], call.get(4, "padding", 0)
    strides, dilations = _each(call, call.get(3, "stride", 1)), _each(call, call.get(5, "dilation", 1))
    widths: list[int] = []
    for axis, length in enumerate(call.x.shape[-len(sizes) :]):
        if now == _SAME or padding == "same":
            total = max(dilations[axis] * (sizes[axis] - 1) - (length - 1) % strides[axis], 0)
        else:
            total = 0 if padding == "valid" else 2 * _each(call, padding)[axis]
        widths[:0] = {_VALID: (0, 0), _CAUSAL: (total, 0)}.get(now, (total // 2, total - total // 2))
    return widths


def _each(call: Call, value: Any) -> tuple[int, ...]:
    """An option of a convolution or a pool, for each spatial axis."""
    values = (value,) if isinstance(value, int) else tuple(value)
    return values * int(call.name[-2]) if len(values) == 1 else values


def pool(call: Call, result: Any) -> Iterator[Change]:
    def zero_padded(call: Call, now: str) -> torch.Tensor:
        widths = [width for width in _each(call, call.get(3, "padding"))[::-1] for _ in range(2)]
        return call.set(3, "padding", 0).on(functional.pad(call.x, widths))

    if call.name[:-2] not in ("max_pool", "avg_pool") or not any(_each(call, call.get(3, "padding", 0))):
        return
    if call.name.startswith("max"):
        yield Change(Flaw.PADDING, "the pool's padding", "minus infinity", "zeros", zero_padded)
    else:
        counted = bool(call.get(5, "count_include_pad", True))
        was, now = ("counted", "not counted")[:: 1 if counted else -1]
        yield Change(Flaw.PADDING, "the pool's padding", was, now, setting(5, "count_include_pad", not counted))


def mask(call: Call, result: Any) -> Iterator[Change]:
    if call.name in ("triu", "tril"):
        was = call.get(1, "diagonal", 0)
        for now in (was - 1, was + 1):
            yield Change(Flaw.MASK, f"the diagonal of a {call.name}", str(was), str(now), setting(1, "diagonal", now))
    if call.name == "masked_fill":
        yield Change(Flaw.MASK, "a mask", "applied", "left out", lambda call, now: call.x)
    if call.name == "scaled_dot_product_attention" and call.get(5, "is_causal"):
        yield Change(Flaw.MASK, "the causal mask", "applied", "left out", setting(5, "is_causal", False))


def groups(call: Call, result: Any) -> Iterator[Change]:
    """Several heads of queries share one head of keys and values."""

    def tiled(x: torch.Tensor, times: int, axis: int) -> torch.Tensor:
        return torch.cat([x] * times, axis)

    def attend(call: Call, now: str) -> torch.Tensor:
        keys, values = call.get(1, "key"), call.get(2, "value")
        times = call.get(0, "query").shape[-3] // keys.shape[-3]
        return call.set(1, "key", tiled(keys, times, -3)).set(2, "value", tiled(values, times, -3))()

    if call.name == "scaled_dot_product_attention" and call.kwargs.get("enable_gqa"):
        yield Change(*_GROUPS, attend)
    if call.name == "repeat_interleave" and isinstance(call.get(1, "repeats"), int) and call.get(2, "dim") is not None:
        yield Change(*_GROUPS, lambda call, now: tiled(call.x, call.get(1, "repeats"), call.get(2, "dim")))


def axes(call: Call, result: Any) -> Iterator[Change]:
    if not is_float_tensor(result):
        return
    if call.name in ("reshape", "flatten", "unflatten") and call.x.ndim != result.ndim:
        merges = call.x.ndim > result.ndim
        shape = call.x.shape if merges else result.shape
        for axis in (n for n in range(len(shape) - 1) if shape[n] > 1 and shape[n + 1] > 1):
            flaw, what = Flaw.AXES, f"the order of axes {axis} and {axis + 1} in a {'merge' if merges else 'split'}"
            if merges and not call.x.stride(axis + 1):  # one of the two axes only repeats
                yield Change(*_GROUPS, functools.partial(_swapped, axis, merges))
                continue
            if (len(shape), axis) == (4, 1) and result.shape == (*shape[:2], shape[2] * shape[3]):
                flaw, what = Flaw.HEADS, f"{what} (as when heads are merged with no transpose)"
            yield Change(flaw, what, "as written", "swapped", functools.partial(_swapped, axis, merges))
    if call.name in ("transpose", "permute", "t"):
        yield Change(Flaw.AXES, "a move of axes", "a transpose", "a reshape", lambda c, now: c.x.reshape(c().shape))
    if call.name in ("softmax", "log_softmax") and (dim := call.get(1, "dim")) is not None:
        for other in (n for n in range(result.ndim) if n != dim % result.ndim):
            was = str(dim % result.ndim)
            yield Change(Flaw.AXES, f"the axis of a {call.name}", was, str(other), setting(1, "dim", other))
    if call.name == "cat" and len(call.get(0, "tensors")) > 1:
        yield Change(Flaw.SWAP, "the order of a concatenation", "as written", "reversed", _reversed)


def _swapped(axis: int, merges: bool, call: Call, now: str) -> torch.Tensor:
    shape = list(call().shape)
    if merges:
        return call.x.transpose(axis, axis + 1).reshape(shape)
    shape[axis : axis + 2] = shape[axis + 1], shape[axis]
    return call.x.reshape(shape).transpose(axis, axis + 1).contiguous()


def _reversed(call: Call, now: str) -> torch.Tensor:
    return call.set(0, "tensors", call.get(0, "tensors")[::-1])()


RULES = (pad, convolution, pool, mask, groups, axes)
