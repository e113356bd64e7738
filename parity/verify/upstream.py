"""`NeuralForecast.predict`, in either precision, with the port's draws."""

import contextlib
import inspect
import logging
import warnings
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch

from chronax.transplant import matches
from parity.backends.torch.functions import Functions
from parity.backends.torch.operations import Operations
from parity.core.numerics import Precision
from parity.core.runs import Run, Script
from parity.suites.positions import POSITION_TABLE

# Lightning would otherwise write logs into the working folder, and hide operators from a dispatch mode.
_TRAINER = {
    "accelerator": "cpu",
    "devices": 1,
    "logger": False,
    "enable_progress_bar": False,
    "enable_checkpointing": False,
    "inference_mode": False,
}


def load_upstream(folder: Path) -> Any:
    with _quiet():
        from neuralforecast import NeuralForecast

        return NeuralForecast.load(str(folder))


class Upstream:
    """The saved models, which return a distribution's parameters. `variates` has each model's draws, for every call."""

    def __init__(self, folder: Path, precision: Precision, variates: Sequence[Sequence[np.ndarray]]) -> None:
        self._forecaster = load_upstream(folder)
        self._wide = precision is Precision.FLOAT64
        self._runs = [Run() for _ in variates]
        for number, model in enumerate(self._forecaster.models):
            model.trainer_kwargs = _TRAINER | {"precision": "64-true" if self._wide else "32-true"}
            if model.loss.is_distribution_output and not model.loss.return_params:
                model.loss.return_params = True
                model.loss.output_names += model.loss.param_names
            if _window_grew(model):
                model.inference_input_size = model.input_size
            if self._wide:
                _widen(model)
            model.forward = self._scripted(model.forward, number, Script(variates[number]))

    def predict(self, frames: Mapping[str, Any]) -> tuple[pd.DataFrame, list[Run]]:
        """The forecasts, and a run for each model that holds the selections it made."""
        self._runs = [Run() for _ in self._runs]
        with _quiet():
            return self._forecaster.predict(**frames), self._runs

    def _scripted(self, forward: Any, number: int, script: Script) -> Any:
        def scripted(windows: Any) -> torch.Tensor:
            operations = Operations(script, 0, None, str)
            with operations, Functions(str, widens=self._wide):
                output = forward(windows)
            self._runs[number].choices += operations.choices
            return output

        return scripted


def _window_grew(model: Any) -> bool:
    """Loading adds a step to the window of a recurrent model that has no option for it. It is judged as trained."""
    has_option = "inference_input_size" in inspect.signature(type(model).__init__).parameters
    return model.RECURRENT and not has_option and model.inference_input_size == model.input_size + 1


def _widen(model: torch.nn.Module) -> None:
    """What Lightning's float64 leaves out: complex weights, and tables that were built in float32."""
    for key, tensor in model.state_dict(keep_vars=True).items():
        if tensor.is_complex():
            tensor.data = tensor.data.to(torch.complex128)
        for pattern, exact in POSITION_TABLE.items():
            if matches(key, pattern):
                tensor.data = torch.tensor(exact(tuple(tensor.shape)))


@contextlib.contextmanager
def _quiet() -> Iterator[None]:
    disabled = logging.root.manager.disable
    logging.disable(logging.WARNING)
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    finally:
        logging.disable(disabled)
