"""The ways in which the default FEDformer deviates from neuralforecast's."""

from typing import Any

import numpy as np
import torch

import parity
from chronax.models.fedformer.frequency import select_modes
from parity.suites.forecasters import Config
from parity.suites.patching import named, replace_calls


def _unpacked(block: Any, arguments: Any, spectrum: torch.Tensor, **options: Any) -> torch.Tensor:
    """The inverse transform, with the spectrum's first bins moved to the block's modes."""
    moved = torch.zeros_like(spectrum)
    moved[..., block.index] = spectrum[..., : len(block.index)]
    return torch.fft.irfft(moved, **options)


def _keep_modes_in_place(model: Any, c: Config) -> None:
    for block in named(model, "FourierBlock"):
        replace_calls(block, torch.fft.irfft, _unpacked)


def _skips_a_frequency(c: Config) -> bool:
    generator = np.random.RandomState(c["random_seed"]) if c["mode_select"] == "random" else None
    lengths = c["input_size"], c["input_size"] // 2 + c["h"]
    return any(modes[-1] >= len(modes) for modes in [select_modes(length, c["modes"], generator) for length in lengths])


def _put_time_first(model: Any, c: Config) -> None:
    for block in named(model, "FourierBlock", "FourierCrossAttention"):
        block.register_forward_hook(lambda block, args, result: (result[0].movedim(3, 1).contiguous(), None))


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
