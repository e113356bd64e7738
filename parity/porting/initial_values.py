"""Finds the weights of torch's own layers that a model starts in a way of its own."""

import contextlib
from collections.abc import Callable
from typing import Any
from unittest import mock

import torch
from torch import nn

_LAYERS = (nn.Linear, nn.Conv1d, nn.Conv2d, nn.LayerNorm, nn.BatchNorm1d, nn.PReLU, nn.RNNBase)


def watching_initial_values(build: Callable[[], nn.Module]) -> tuple[nn.Module, dict[str, torch.Tensor]]:
    """The model, and by their keys those weights that no longer hold what their layer gave them."""
    given: dict[nn.Module, dict[str, torch.Tensor]] = {}

    def recording(reset: Callable[[Any], None]) -> Callable[[Any], None]:
        def record(layer: nn.Module) -> None:
            reset(layer)
            given[layer] = {name: weight.detach().clone() for name, weight in layer.named_parameters()}

        return record

    with contextlib.ExitStack() as stack:
        for kind in _LAYERS:
            stack.enter_context(mock.patch.object(kind, "reset_parameters", recording(kind.reset_parameters)))
        model = build()
    return model, {
        f"{path}.{name}": weight.detach()
        for path, layer in model.named_modules()
        for name, weight in layer.named_parameters()
        if name in given.get(layer, ()) and not torch.equal(weight, given[layer][name])
    }
