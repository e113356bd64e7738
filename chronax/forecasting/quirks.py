"""The two cases in which a loaded model does not follow `NeuralForecast.load`. Each is a bug there, and warns here."""

import dataclasses
import json
import warnings

from chronax.forecasting.folder import ModelFile, reading
from chronax.forecasting.settings import input_size


def as_trained(file: ModelFile) -> ModelFile:
    """`file` with the settings that its model had in training, written so that neuralforecast reads them so too."""
    saved = file.hyper_parameters
    with reading(file.path):
        leaks = file.model_class == "Informer" and saved["n_head"] == 1
        # Its default window is saved with a recurrent model's extra step, which loading then adds again.
        grows = file.model_class == "DeepAR" and saved["inference_input_size"] == input_size(saved) + 1
    if leaks:
        _warn(
            file,
            "is an Informer with one head, for which neuralforecast lets the series of a batch share their selected "
            "queries. chronax gives each series the forecast that neuralforecast gives it alone.",
        )
    if not grows:
        return file
    _warn(
        file,
        "is a DeepAR, to whose window NeuralForecast.load adds a step. chronax keeps the window of training, so it "
        "forecasts as the model did before it was saved.",
    )
    default = {"inference_input_size": None}
    header = file.header | {"hyper_parameters": json.dumps(json.loads(file.header["hyper_parameters"]) | default)}
    return dataclasses.replace(file, header=header, hyper_parameters=saved | default)


def _warn(file: ModelFile, message: str) -> None:
    warnings.warn(f"{file.path.name} {message}", stacklevel=5)
