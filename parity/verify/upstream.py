"""`NeuralForecast.predict` for one saved model, in either precision, with the port's draws."""

import contextlib
import logging
import shutil
import tempfile
import warnings
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any
from unittest import mock

import numpy as np
import pandas as pd
import torch

from chronax.transplant import matches
from parity.backends.torch.functions import Functions
from parity.backends.torch.operations import Operations
from parity.core.numerics import Precision
from parity.core.runs import Run, Script
from parity.suites.distributions import float32_margins, without_samples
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


class UpstreamError(Exception):
    """neuralforecast refused to load a model, or to forecast with it."""


def load_upstream(file: Path, content: bytes, reference: type | None) -> Any:
    """A `NeuralForecast` with the one model whose `file` has `content`, as the class `reference` if that is given."""
    with tempfile.TemporaryDirectory() as folder:
        for configuration in file.parent.glob("configuration.*"):
            shutil.copyfile(configuration, Path(folder, configuration.name))
        Path(folder, file.name).write_bytes(content)
        with _running():
            from neuralforecast import core

            classes = dict.fromkeys(core.MODEL_FILENAME_DICT, reference) if reference else {}
            with mock.patch.dict(core.MODEL_FILENAME_DICT, classes):
                loaded = core.NeuralForecast.load(folder)
    # A column that any model of the folder embeds is encoded for all of them.
    loaded._has_categorical = lambda: bool(loaded.categorical_vocab_)
    return loaded


class Upstream:
    """`variates` has the model's draws, for every call. A distribution gives its mean and parameters, unsampled."""

    def __init__(self, forecaster: Any, precision: Precision, variates: Sequence[np.ndarray]) -> None:
        self._forecaster, self._wide, self._run = forecaster, precision is Precision.FLOAT64, Run()
        (model,) = forecaster.models
        model.trainer_kwargs = _TRAINER | {"precision": "64-true" if self._wide else "32-true"}
        if model.loss.is_distribution_output:
            without_samples(model.loss)
        if self._wide:
            _widen(model)
        model.forward = self._scripted(model.forward, Script(variates))

    def predict(self, frames: Mapping[str, Any]) -> tuple[pd.DataFrame, Run]:
        """The forecasts, with suffixes for the names of their columns, and a run that holds the selections made."""
        self._run = Run()
        with _running(), float32_margins():
            forecasts = self._forecaster.predict(**frames)
        table = forecasts if isinstance(forecasts, pd.DataFrame) else forecasts.to_pandas()
        return table.set_axis(["series", "time", *self._forecaster.models[0].loss.output_names], axis=1), self._run

    def _scripted(self, forward: Any, script: Script) -> Any:
        def scripted(windows: Any) -> torch.Tensor:
            operations = Operations(script, 0, None, str)
            with operations, Functions(str, precision=Precision.FLOAT64 if self._wide else Precision.FLOAT32):
                output = forward(windows)
            self._run.choices += operations.choices
            return output

        return scripted


def _widen(model: torch.nn.Module) -> None:
    """What Lightning's float64 leaves out: complex weights, and tables that were built in float32."""
    for key, tensor in model.state_dict(keep_vars=True).items():
        if tensor.is_complex():
            tensor.data = tensor.data.to(torch.complex128)
        for pattern, exact in POSITION_TABLE.items():
            if matches(key, pattern):
                tensor.data = torch.tensor(exact(tuple(tensor.shape)))


@contextlib.contextmanager
def _running() -> Iterator[None]:
    """Quietly. neuralforecast raises plain `Exception` too, so every kind counts as its refusal."""
    disabled = logging.root.manager.disable
    logging.disable(logging.WARNING)
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    except Exception as error:
        raise UpstreamError(f"neuralforecast raises {type(error).__name__}: {error}") from error
    finally:
        logging.disable(disabled)
