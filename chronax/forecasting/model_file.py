"""One saved model file to a `TrainedModel`, and back."""

import dataclasses
import functools
import json
import warnings
from collections.abc import Callable
from typing import Any

import numpy as np
from flax import nnx

import chronax.transplant
from chronax.forecasting.folder import ModelFile, reading
from chronax.forecasting.settings import EXOGENOUS, model_class, network_options, read_loss, read_settings
from chronax.forecasting.trained import TrainedModel
from chronax.forecasting.weights import architecture, check_sizes, fill
from chronax.models.base import ForecastModel

# The first parts of the keys that are not the network's.
AROUND = ("scaler", "loss", "valid_loss", *(f"{kind}_cat_embeddings" for kind in EXOGENOUS))
# Quantile levels, which are read from the hyperparameters.
LEVELS = ("loss.quantiles", "valid_loss.quantiles", "valid_loss.mql.quantiles")


def corrected(file: ModelFile) -> ModelFile:
    """`file` with the options that keep neuralforecast from its faults in running it. Each fault warns."""
    with reading(file.path):
        corrections = model_class(file.model_class).corrections(file.hyper_parameters)
    for correction in corrections:
        warnings.warn(f"{file.path.name} {correction.reason}", stacklevel=4)
        text = json.dumps({**json.loads(file.header["hyper_parameters"]), **correction.saved})
        saved = {**file.hyper_parameters, **correction.saved}
        file = dataclasses.replace(file, header=file.header | {"hyper_parameters": text}, hyper_parameters=saved)
    return file


def load_model(file: ModelFile) -> TrainedModel:
    with reading(file.path):
        state, options = _transplanted(file)
        return fill(_builder(file), state, **options)


def dump_model(model: TrainedModel, file: ModelFile) -> bytes:
    """`file` with the weights of `model`, which must still compute what neuralforecast will make of that file."""
    built = nnx.eval_shape(lambda: _builder(file)(nnx.Rngs(0)))
    saved, present = _meaning(built), _meaning(model)
    if changed := [path for path in saved | present if saved.get(path) != present.get(path)]:
        raise ValueError(
            f"neuralforecast would forecast otherwise with these weights: {changed[0]} is {present.get(changed[0])!r} "
            f"here and {saved.get(changed[0])!r} there ({len(changed)} differences). Only a {file.model_class} with "
            "the options it was loaded with, and in the 'neuralforecast' dialect if it has dialects, can be saved."
        )
    state, options = _transplanted(file)
    weights = chronax.transplant.export(model, like=state, **options)
    if bad := [key for key, value in weights.items() if np.isnan(value).any()]:
        raise ValueError(f"{bad[0]} holds NaN, so the model was not saved. Did its training diverge?")
    return file.with_weights({key.removeprefix("module."): value for key, value in weights.items()})


def _builder(file: ModelFile) -> Callable[[nnx.Rngs], TrainedModel]:
    saved, network = file.hyper_parameters, model_class(file.model_class)
    options = network_options(network, saved, read_loss(saved["loss"]))
    check_sizes(options | {"inference_input_size": saved["inference_input_size"]}, file.state, network)
    return functools.partial(_build, network, options, saved)


def _build(
    network: type[ForecastModel], options: dict[str, Any], saved: dict[str, Any], rngs: nnx.Rngs
) -> TrainedModel:
    module = network(**options | {"rngs": rngs})
    settings = read_settings(saved, module)
    return TrainedModel(module, settings, read_loss(saved["loss"]), saved["scaler_type"] or "identity", rngs=rngs)


def _transplanted(file: ModelFile) -> tuple[dict[str, np.ndarray], dict[str, Any]]:
    """The state dict under the paths of a `TrainedModel`, and the options of its transplant."""

    def path(key: str) -> str:
        return key if key.partition(".")[0] in AROUND else f"module.{key}"

    state = {path(key): value for key, value in file.state.items() if key not in LEVELS}
    return state, {"aliases": {path(alias): path(key) for alias, key in file.aliases.items() if key not in LEVELS}}


def _meaning(model: TrainedModel) -> dict[str, Any]:
    """All that decides a forecast, but for the weights. Any loss may be trained with if it reads outputs alike."""
    reads = {"the reading of outputs": (type(model.loss).read.__qualname__, model.loss.outputs)}
    return {path: value for path, value in architecture(model).items() if not path.startswith("loss.")} | reads
