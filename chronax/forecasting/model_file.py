"""One saved model file to a `TrainedModel`, and back."""

import dataclasses
import functools
import json
from collections.abc import Mapping
from typing import Any

import numpy as np
from flax import nnx

import chronax.transplant
from chronax.forecasting.folder import ModelFile, reading
from chronax.forecasting.losses import saved as saved_losses
from chronax.forecasting.releases import Release
from chronax.forecasting.settings import EXOGENOUS, model_class, network_options, read_settings
from chronax.forecasting.trained import TrainedModel
from chronax.forecasting.weights import architecture, check_sizes, fill, first_not_finite
from chronax.models.base import Change, Correction, ForecastModel

# The first parts of the keys that are not the network's.
AROUND = ("scaler", "loss", *(f"{kind}_cat_embeddings" for kind in EXOGENOUS))
# Constants that follow from the hyperparameters, and a loss that only validation reads.
UNREAD = ("loss.quantiles", "loss.quantile_layer.integers", "valid_loss.")
_SEVERAL_OUTPUTS = Change("3.0.0", "a multivariate model laid out several outputs otherwise", None)
_LAST_STEP = Change("3.0.1", "a recurrent model forecast the last observation too", {"reads_last": False})


@dataclasses.dataclass(frozen=True)
class SavedModel:
    """A file, and all that is needed to build its model.

    Attributes:
        file: with the values of `corrections` in its hyperparameters.
        options: the network's arguments.
        loss_options, older_settings: with which the loss and the `Settings` are an older release's.
    """

    file: ModelFile
    network: type[ForecastModel]
    options: Mapping[str, Any]
    loss_options: Mapping[str, Any]
    older_settings: Mapping[str, Any]
    corrections: tuple[Correction, ...]

    @classmethod
    def read(cls, file: ModelFile, ports: Mapping[str, type[ForecastModel]], release: Release) -> "SavedModel":
        with reading(file.path):
            network = model_class(file.model_class, ports)
            corrections = tuple(network.corrections(file.hyper_parameters))
            for correction in corrections:
                file = _with_options(file, correction.saved)
            saved, name = file.hyper_parameters, file.path.name
            loss_name = saved_losses.loss_name(saved["loss"])
            older = release.older_options(f"The {loss_name} of {name}", saved_losses.CHANGES.get(loss_name, ()))
            sizes = {key: value for key, value in saved["loss"]["args"].items() if key != "num_samples"}
            check_sizes(sizes | {key: saved[key] for key in ("inference_input_size", "h_train")}, file.state)
            loss = nnx.eval_shape(lambda: saved_losses.read_loss(saved["loss"], nnx.Rngs(0), **older))
            options = network_options(network, saved, loss)
            shared = [_SEVERAL_OUTPUTS] if options.get("n_series", 1) > 1 and loss.outputs > 1 else []
            options |= release.older_options(name, [*network.changes(saved), *shared])
            check_sizes(options, file.state, network)
            steps = release.older_options(name, [_LAST_STEP] if options.get("recurrent", network.recurrent) else [])
            return cls(file, network, options, older, steps, corrections)

    def load(self) -> TrainedModel:
        with reading(self.file.path):
            model = fill(self._build, self._state, aliases=self._aliases)
            if bad := first_not_finite(model):
                raise ValueError(f"its weight {bad} is not finite. The file is damaged, or its training diverged.")
            return model

    def in_dialect(self, dialect: str) -> "SavedModel":
        return dataclasses.replace(self, options={**self.options, "dialect": dialect})

    def dump(self, model: TrainedModel) -> bytes:
        """The file with the weights of `model`, which must still compute what will be made of that file."""
        saved, present = _meaning(nnx.eval_shape(lambda: self._build(nnx.Rngs(0)))), _meaning(model)
        if changed := [path for path in saved | present if saved.get(path) != present.get(path)]:
            raise ValueError(
                f"neuralforecast would forecast otherwise with these weights: {changed[0]} is "
                f"{present.get(changed[0])!r} here and {saved.get(changed[0])!r} there ({len(changed)} differences). "
                f"Only a {self.file.model_class} with the options it was loaded with, and in the 'neuralforecast' "
                "dialect if it has dialects, can be saved."
            )
        if bad := first_not_finite(model):
            raise ValueError(f"{bad} holds NaN or infinity, so the model was not saved. Did its training diverge?")
        weights = chronax.transplant.export(model, like=self._state, aliases=self._aliases)
        return self.file.with_weights({key.removeprefix("module."): value for key, value in weights.items()})

    def _build(self, rngs: nnx.Rngs) -> TrainedModel:
        saved, module = self.file.hyper_parameters, self.network(**{**self.options, "rngs": rngs})
        loss = saved_losses.read_loss(saved["loss"], rngs, **self.loss_options)
        settings = dataclasses.replace(read_settings(saved, module), **self.older_settings)
        return TrainedModel(module, settings, loss, saved["scaler_type"] or "identity", rngs=rngs)

    @functools.cached_property
    def _state(self) -> dict[str, np.ndarray]:
        """The state dict under the paths of a `TrainedModel`."""
        return {_path(key): value for key, value in self.file.state.items() if not key.startswith(UNREAD)}

    @property
    def _aliases(self) -> dict[str, str]:
        pairs = ((_path(alias), _path(key)) for alias, key in self.file.aliases.items())
        return {alias: key for alias, key in pairs if alias in self._state and key in self._state}


def _path(key: str) -> str:
    return key if key.partition(".")[0] in AROUND else f"module.{key}"


def _with_options(file: ModelFile, options: Mapping[str, Any]) -> ModelFile:
    header = file.header | {"hyper_parameters": json.dumps({**json.loads(file.header["hyper_parameters"]), **options})}
    return dataclasses.replace(file, header=header, hyper_parameters={**file.hyper_parameters, **options})


def _meaning(model: TrainedModel) -> dict[str, Any]:
    """All that decides a forecast, but for the weights. Any loss may be trained with if it reads outputs alike."""
    reads = {"the reading of outputs": model.loss.meaning}
    return {path: value for path, value in architecture(model).items() if not path.startswith("loss.")} | reads
