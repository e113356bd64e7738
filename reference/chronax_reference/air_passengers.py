"""Trained weights and real windows, from the monthly AirPassengers series that neuralforecast ships."""

import importlib
from typing import Any

import numpy as np
import torch

from chronax_reference.neuralforecast import build, isolated


def trained(model_name: str, *, steps: int, **options: Any) -> torch.nn.Module:
    """neuralforecast's model `model_name`, after `steps` steps of its own `fit` from a fixed seed."""
    model: Any = build(model_name, max_steps=steps, windows_batch_size=32, random_seed=1, **options)
    quiet = ("logger", "enable_checkpointing", "enable_progress_bar", "enable_model_summary")
    model.trainer_kwargs.update(dict.fromkeys(quiet, False), accelerator="cpu", devices=1)
    with isolated():
        forecaster = importlib.import_module("neuralforecast").NeuralForecast([model], freq="ME")
        forecaster.fit(_frame())
    return forecaster.models[0]


def windows(input_size: int, count: int) -> dict[str, np.ndarray | None]:
    """`count` windows of `input_size` months, spread evenly over the series."""
    every = np.lib.stride_tricks.sliding_window_view(_frame()["y"].to_numpy(np.float32), input_size)
    history = every[np.linspace(0, len(every) - 1, count, dtype=int), :, None]
    return {"insample_y": history, "futr_exog": None}


def _frame() -> Any:
    return importlib.import_module("neuralforecast.utils").AirPassengersDF
