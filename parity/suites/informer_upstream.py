"""neuralforecast's Informer layers, built from our options, and the ways in which our default layers deviate."""

import importlib
from collections.abc import Callable
from types import MethodType
from typing import Any

import torch
from torch import nn
from torch.overrides import TorchFunctionMode

import parity


def upstream(name: str) -> Any:
    """The layer class `name`, which is either the Informer's own or one that neuralforecast's models share."""
    own = importlib.import_module("neuralforecast.models.informer")
    return getattr(own if hasattr(own, name) else importlib.import_module("neuralforecast.common._modules"), name)


def attention(*, hidden_size: int, n_head: int, factor: int, mask_flag: bool) -> nn.Module:
    return upstream("AttentionLayer")(upstream("ProbAttention")(mask_flag, factor), hidden_size, n_head)


def encoder_layer(*, hidden_size: int, n_head: int, factor: int, **options: Any) -> nn.Module:
    unmasked = attention(hidden_size=hidden_size, n_head=n_head, factor=factor, mask_flag=False)
    return upstream("TransEncoderLayer")(unmasked, hidden_size, **options)


def decoder_layer(*, hidden_size: int, n_head: int, factor: int, **options: Any) -> nn.Module:
    both = (attention(hidden_size=hidden_size, n_head=n_head, factor=factor, mask_flag=flag) for flag in (True, False))
    return upstream("TransDecoderLayer")(*both, hidden_size, **options)


def _on_each(name: str, edit: Callable[[Any], object]) -> Callable[[nn.Module, Any], None]:
    """A patch that applies `edit` to every submodule of the class `name`."""

    def patch(module: nn.Module, config: Any) -> None:
        for layer in [layer for layer in module.modules() if isinstance(layer, upstream(name))]:
            edit(layer)

    return patch


def _time_before_heads(module: nn.Module, args: Any, result: tuple[torch.Tensor, None]) -> tuple[torch.Tensor, None]:
    return result[0].transpose(1, 2).contiguous(), result[1]


def _pad_by_one(distiller: Any) -> None:
    old = distiller.downConv
    new = nn.Conv1d(old.in_channels, old.out_channels, 3, padding=1, padding_mode="circular", device="meta")
    new.weight, new.bias = old.weight, old.bias
    distiller.downConv = new


class _SqueezeOneAxis(TorchFunctionMode):
    """Turns a bare `squeeze()` into `squeeze(-2)`, which drops the only axis that is meant to go."""

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func is torch.Tensor.squeeze and len(args) == 1 and not kwargs:
            return args[0].squeeze(-2)
        return func(*args, **kwargs or {})


def _score_with_every_axis(attention: Any, *args: Any, **kwargs: Any) -> Any:
    with _SqueezeOneAxis():
        return type(attention)._prob_QK(attention, *args, **kwargs)


HEAD_TRANSPOSE = parity.Deviation(
    "head transpose",
    reason="neuralforecast flattens [B, H, L, E] straight to [B, L, H·E], which mixes heads with time steps.",
    patch=_on_each("ProbAttention", lambda layer: layer.register_forward_hook(_time_before_heads)),
    shows=lambda c: c["n_head"] > 1,  # at length 1 the two merges agree, but there upstream raises
)

DISTILLING_PADDING = parity.Deviation(
    "distilling padding",
    reason="neuralforecast pads its 3-tap convolution by 2, so the sequence grows by two steps before it is halved.",
    patch=_on_each("ConvLayer", _pad_by_one),
    shows=lambda c: c.get("distil", True) and c.get("encoder_layers", 2) > 1,
)

BATCH_LEAK = parity.Deviation(
    "one-head batch leak",
    reason="With one head, neuralforecast drops the head axis, so each sample also takes the queries that the others "
    "select, and the gradient of a query is multiplied by the number of samples that select it.",
    patch=_on_each(
        "ProbAttention", lambda layer: setattr(layer, "_prob_QK", MethodType(_score_with_every_axis, layer))
    ),
    shows=lambda c: c["n_head"] == 1 and c["batch"] > 1,
)
