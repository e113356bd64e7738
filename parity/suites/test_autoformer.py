"""Autoformer against neuralforecast."""

import math
from typing import Any

import torch
from hypothesis import strategies as st

import parity
from parity.suites.forecasters import FULL_SIZE, Config, configs, fails_upstream, forecaster
from parity.suites.patching import named, replace_calls


def give_the_length(model: Any, c: Config) -> None:
    def irfft(block: Any, arguments: Any, spectrum: torch.Tensor, **options: Any) -> torch.Tensor:
        return torch.fft.irfft(spectrum, arguments[0].shape[1], **options)

    for block in named(model, "AutoCorrelation"):
        replace_calls(block, torch.fft.irfft, irfft)


def has_odd_length(c: Config) -> bool:
    decoder = math.ceil(c["input_size"] * c.get("decoder_input_size_multiplier", 0.5)) + c["h"]
    return c["input_size"] % 2 == 1 or decoder % 2 == 1


ODD_LENGTHS = parity.Deviation(
    "odd lengths",
    reason="neuralforecast's inverse Fourier transform is not told the length, so an odd number of steps gets the "
    "correlations of another, shorter sequence.",
    patch=give_the_length,
    shows=has_odd_length,
)

TINY: dict[str, Any] = {"batch": 2, "hidden_size": 4, "conv_hidden_size": 3, "encoder_layers": 1, "factor": 2}

model = forecaster(
    "Autoformer",
    configs=configs(
        "futr",
        h=range(2, 6),
        input_size=range(6, 12),
        decoder_input_size_multiplier=[0.3, 0.7],
        hidden_size=[4, 7],
        n_head=[1, 2],
        conv_hidden_size=[5],
        factor=[1, 2],
        dropout=[0.0, 0.3],
        activation=["gelu", "relu"],
        encoder_layers=[1, 2],
        decoder_layers=[1, 2],
        MovingAvg_window=[3, 25],
    ),
    examples=[TINY | {"h": 5, "input_size": 6}],  # the decoder is longer than the encoder
    deviations=[ODD_LENGTHS],
)

neuralforecast_dialect = forecaster(
    "Autoformer",
    dialect="neuralforecast",
    configs=st.just(TINY | {"h": 3, "input_size": 7}),
    full_size=FULL_SIZE | {"batch": 2, "futr_exog_size": 2},
)

even_window = fails_upstream(
    "Autoformer",
    reason="An even moving average comes out one step short. The port refuses it.",
    configs=configs(input_size=[8], MovingAvg_window=[2, 4], hidden_size=[8]),
    error=RuntimeError,
    match="must match the size of tensor b",
)

too_many_lags = fails_upstream(
    "Autoformer",
    reason="factor · ln(steps) is more lags than the sequence has. The port refuses it too.",
    configs=configs(input_size=[4, 6], factor=[5], hidden_size=[8]),
    error=RuntimeError,
    match="selected index k out of range",
)
