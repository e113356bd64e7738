"""The ways in which the default TimeMixer deviates from neuralforecast's."""

from types import MethodType
from typing import Any

import torch

import parity
from parity.suites.forecasters import Config
from parity.suites.patching import named


def _downsample(model: Any, y: torch.Tensor, marks: None) -> tuple[list[torch.Tensor], None]:
    scales = [y]
    for _ in range(model.down_sampling_layers):
        scales.append(model.down_pool(scales[-1].mT).mT)
    return scales, marks


def _keep_one_convolution(model: Any, c: Config) -> None:
    if model.down_sampling_method == "conv":
        series, stride = model.n_series, model.down_sampling_window
        model.down_pool = torch.nn.Conv1d(series, series, 3, stride, padding=1, padding_mode="circular", bias=False)
        model._TimeMixer__multi_scale_process_inputs = MethodType(_downsample, model)


def _strongest_waves(block: Any, x: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
    spectrum = torch.fft.rfft(x.mT).index_fill(-1, torch.tensor(0), 0)
    chosen = spectrum.abs().topk(min(block.top_k, spectrum.shape[-1])).indices
    season = torch.fft.irfft(torch.zeros_like(spectrum).scatter(-1, chosen, spectrum.gather(-1, chosen)), x.shape[1])
    return season.mT, x - season.mT


def _transform_time(model: Any, c: Config) -> None:
    for block in named(model, "DFT_series_decomp"):
        block.forward = MethodType(_strongest_waves, block)


UNTRAINED_CONVOLUTION = parity.Deviation(
    "untrained convolution",
    reason="neuralforecast downsamples with a convolution that it draws anew at each call, and never trains or saves.",
    patch=_keep_one_convolution,
    shows=lambda c: c.get("down_sampling_method") == "conv",
)

WRONG_AXES = parity.Deviation(
    "decomposition on the wrong axes",
    reason="neuralforecast's Fourier decomposition transforms the channels instead of time, and clears the batch's "
    "first row instead of frequency 0. So that row is all trend, and the others are all season.",
    patch=_transform_time,
    shows=lambda c: c.get("decomp_method") == "dft_decomp",
)
