"""The ways in which the default FEDformer deviates from neuralforecast's."""

from types import MethodType
from typing import Any

import numpy as np
import torch
from torch.overrides import TorchFunctionMode

import parity
from chronax.models.fedformer.frequency import select_modes
from parity.suites.forecasters import Config


class _Unpack(TorchFunctionMode):
    """Ahead of an inverse transform, moves the spectrum's first bins to `modes`."""

    def __init__(self, modes: list[int]) -> None:
        super().__init__()
        self.modes = modes

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func is torch.fft.irfft:
            moved = torch.zeros_like(args[0])
            moved[..., self.modes] = args[0][..., : len(self.modes)]
            args = (moved, *args[1:])
        return func(*args, **kwargs or {})


def _forward_unpacked(block: Any, *args: Any) -> Any:
    with _Unpack(block.index):
        return type(block).forward(block, *args)


def _keep_modes_in_place(model: Any, c: Config) -> None:
    for block in _named(model, "FourierBlock"):
        block.forward = MethodType(_forward_unpacked, block)


def _skips_a_frequency(c: Config) -> bool:
    generator = np.random.RandomState(c["random_seed"]) if c["mode_select"] == "random" else None
    lengths = c["input_size"], c["input_size"] // 2 + c["h"]
    return any(modes[-1] >= len(modes) for modes in [select_modes(length, c["modes"], generator) for length in lengths])


def _put_time_first(model: Any, c: Config) -> None:
    for block in _named(model, "FourierBlock", "FourierCrossAttention"):
        block.register_forward_hook(lambda block, args, result: (result[0].movedim(3, 1).contiguous(), None))


def _named(model: Any, *names: str) -> list[Any]:
    return [module for module in model.modules() if type(module).__name__ in names]


MISPLACED_MODES = parity.Deviation(
    "misplaced modes",
    reason="neuralforecast writes a Fourier block's modes to the lowest frequencies, not to those they came from.",
    patch=_keep_modes_in_place,
    shows=_skips_a_frequency,
)

MISSING_TRANSPOSE = parity.Deviation(
    "missing transpose",
    reason="neuralforecast flattens [B, H, E, L] straight to [B, L, H·E], which mixes features with time steps.",
    patch=_put_time_first,
    shows=lambda c: True,
)
