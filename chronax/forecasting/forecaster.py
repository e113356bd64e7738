"""`chronax.load`: a folder saved by neuralforecast, as JAX models that predict, fine-tune and save."""

import dataclasses
import functools
import os
import warnings
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import optax
import pandas as pd

from chronax.forecasting import configuration, fine_tuning, frames
from chronax.forecasting.columns import Columns, Request, check_request, is_point, named_columns, read_request
from chronax.forecasting.conformal import Conformal
from chronax.forecasting.flat_windows import warn_of_flat_windows
from chronax.forecasting.folder import CONFIGURATION, DATASET, Folder, read_folder, reading
from chronax.forecasting.inference import forecast
from chronax.forecasting.model_file import SavedModel
from chronax.forecasting.panel import Panel
from chronax.forecasting.releases import Release
from chronax.forecasting.scores import Scores
from chronax.forecasting.tables import Frame, as_frame
from chronax.forecasting.windows import WindowSet, last_windows, training_windows
from chronax.forecasting.writing import write_folder
from chronax.layers.options import at_least, choose
from chronax.models.base import ForecastModel

MOST_FORECASTS = 10**9  # series times steps, in one call


def load(
    folder: str | os.PathLike[str],
    *,
    models: Sequence[str] | None = None,
    ports: Mapping[str, type[ForecastModel]] | None = None,
    release: str | None = None,
) -> "Forecaster":
    """Opens a folder that `NeuralForecast.save` wrote. Neither torch nor neuralforecast is imported.

    Each model is built in the dialect that it was trained in. A setting that cannot be honoured raises `ValueError`.

    Args:
        models: The ones to build, by the names of their forecasts, such as "NHITS". By default, all.
        ports: Your own ports, by the name of the torch class that each stands for.
        release: The version of neuralforecast that trained the models, such as "3.1.2", if the folder was migrated.
    """
    return Forecaster(read_folder(Path(folder).expanduser()), models, ports or {}, release)


class Forecaster:
    """The models of a saved folder. `models` maps the name of each one's forecast column to its `TrainedModel`."""

    def __init__(
        self, folder: Folder, names: Sequence[str] | None, ports: Mapping[str, type[ForecastModel]], release: str | None
    ) -> None:
        if unused := set(ports) - (held := {file.model_class for file in folder.named.values()}):
            raise ValueError(f"There is a port for {sorted(unused)}, but the folder's classes are {sorted(held)}.")
        self._folder, saved = folder, folder.configuration
        self.release = Release.of(folder, release)
        self.saved = {name: SavedModel.read(file, ports, self.release) for name, file in folder.chosen(names).items()}
        self.models = {name: each.load() for name, each in self.saved.items()}
        with reading(folder.path / f"{CONFIGURATION}.json"):
            self.h: int = saved["h"]
            self.schema = configuration.read_schema(saved, [m.settings for m in self.models.values()], self.release)
            self._saved_scores = configuration.read_conformal(saved)
        with reading(folder.path / f"{DATASET}.safetensors"):
            self.stored = configuration.stored_panel(saved, folder.dataset, self.schema)
        self._scores = Scores(self._saved_scores, self.models)
        self.release.warn()
        for each in self.saved.values():
            for correction in each.corrections:
                warnings.warn(f"{each.file.path.name} {correction.reason}", stacklevel=3)

    def __repr__(self) -> str:
        return f"Forecaster(models={list(self.models)}, h={self.h})"

    def predict(
        self,
        df: Frame | None = None,
        static_df: Frame | None = None,
        futr_df: Frame | None = None,
        *,
        level: Sequence[float] | None = None,
        quantiles: Sequence[float] | None = None,
        h: int | None = None,
        return_params: bool = False,
        seed: int | None = None,
    ) -> Any:
        """The next `h` steps of every series, in the rows, columns and kind of frame of `NeuralForecast.predict`.

        Without `df`, the series stored in the folder are used. `h` may exceed the trained horizon. `return_params` adds
        a distribution's parameters, if its loss does not already. `seed` replaces the `random_seed` of a model.
        """
        schema, request, h = self.schema, read_request(level, quantiles), self._horizon(h)
        scores = {
            name: self._scores.of(name, each, h) for name, each in self.models.items() if request and is_point(each)
        }
        for name, model in self.models.items():
            check_request(name, model, request)
        panel = self.read(df, static_df)
        if len(panel.ids) * h > MOST_FORECASTS:
            raise ValueError(f"{len(panel.ids):,} series of h={h:,} steps are more than {MOST_FORECASTS:,} forecasts.")
        times = schema.freq.following(panel.last_times, h)
        future = frames.read_future(schema, futr_df, panel, times)
        table = {schema.id_col: panel.ids.repeat(h), schema.time_col: times}
        for name, model in self.models.items():
            columns = self._columns(name, panel, future, h, request, return_params=return_params, seed=seed)
            if request and (conformal := scores.get(name)):
                (suffix,) = model.settings.suffixes
                columns = conformal.intervals(name + suffix, panel.ids, columns[suffix], request)
            table |= {name + suffix: column.astype(np.float32).ravel() for suffix, column in columns.items()}
        return as_frame(table, panel.polars_types)

    def read(self, df: Frame | None = None, static_df: Frame | None = None) -> Panel:
        """The series as `predict` reads them: checked, sorted, encoded and scaled."""
        return self._panel(df, static_df, reach=max(model.settings.history for model in self.models.values()))

    def inputs(
        self, df: Frame | None = None, static_df: Frame | None = None, futr_df: Frame | None = None, *, model: str
    ) -> WindowSet:
        """The windows that `predict` gives to `model`."""
        panel, settings = self.read(df, static_df), choose("model", model, self.models).settings
        future = frames.read_future(self.schema, futr_df, panel, self.schema.freq.following(panel.last_times, self.h))
        return last_windows(panel, self.schema.target_col, settings, future)

    def windows(
        self,
        df: Frame | None = None,
        static_df: Frame | None = None,
        *,
        model: str | None = None,
        step: int | None = None,
    ) -> WindowSet:
        """The windows that neuralforecast would train on. Index them to get a batch for `training_loss`.

        `model` says whose windows, if the folder has several. `step` replaces its `step_size`.
        """
        at_least(1, step=1 if step is None else step)
        if model is None and len(self.models) == 1:
            (model,) = self.models
        settings = choose("model", str(model), self.models).settings
        return training_windows(self._panel(df, static_df, reach=None), self.schema.target_col, settings, step)

    def fine_tune(
        self,
        df: Frame | None = None,
        static_df: Frame | None = None,
        *,
        steps: int,
        optimizer: optax.GradientTransformation | None = None,
        model: str | None = None,
        seed: int | None = None,
    ) -> dict[str, np.ndarray]:
        """Trains every model, or the one named, for `steps` more steps. Returns each one's loss before each step.

        The default optimiser is Adam at the saved `learning_rate`.
        """
        at_least(1, steps=steps)
        chosen = self.models if model is None else {model: choose("model", model, self.models)}
        panel, target = self._panel(df, static_df, reach=None), self.schema.target_col
        windows = {name: training_windows(panel, target, each.settings) for name, each in chosen.items()}
        return {
            name: fine_tuning.fine_tune(each, windows[name], steps, optimizer, self._seed(name, seed))
            for name, each in chosen.items()
        }

    def calibrate(
        self,
        df: Frame,
        static_df: Frame | None = None,
        *,
        n_windows: int | None = None,
        step: int | None = None,
        method: str | None = None,
    ) -> None:
        """Measures new conformal scores for each model that forecasts a single value, with its present weights.

        They are its errors on the last `n_windows` windows of `df`, `step` apart. It must not have been trained on
        those rows, or its intervals will be too narrow. The defaults are the folder's, or else neuralforecast's.
        """
        if not (names := [name for name, model in self.models.items() if is_point(model)]):
            raise ValueError(f"Conformal scores are for models that forecast one value, unlike {list(self.models)}.")
        panel, old = frames.read_panel(self.schema, df, static_df, reach=None), self._scores.still_true(self.models)
        given = {"n_windows": n_windows, "step": step, "method": method, "ids": panel.ids, "errors": {}}
        usual = old or Conformal("conformal_distribution", 2, 1, pd.Index([]))
        new = dataclasses.replace(usual, **{key: value for key, value in given.items() if value is not None})
        errors = {}
        for name in names:
            (suffix,) = self.models[name].settings.suffixes
            errors[name + suffix] = new.measure(self.schema, panel, self.h, functools.partial(self._point, name))
        if old and old.has_layout_of(new):
            errors = {**old.errors, **errors}
        elif old and (lost := [name for name in self._folder.named if name in old.errors and name not in self.models]):
            raise ValueError(f"The scores of {lost} are for other series or windows. Load those too, to replace them.")
        self._scores = Scores(dataclasses.replace(new, errors=errors), self.models)

    def save(self, folder: str | os.PathLike[str], *, overwrite: bool = False) -> None:
        """Writes the folder that was loaded, with the models' present weights, for `NeuralForecast.load`.

        Models that were not built are written as they were. Conformal scores of other weights are left out.
        """
        if list(self.models) != list(self.saved):
            raise ValueError(
                f"Only the models that were loaded, {list(self.saved)}, can be saved: {list(self.models)}."
            )
        files = self._folder.side_files
        if (conformal := self._scores.still_true(self.models)) is not self._saved_scores:
            files = configuration.with_conformal(files, conformal)
        if self.release.named:
            files = configuration.with_release(files, self.release.named)
        weights = {
            file.path.name: self.saved[name].dump(self.models[name]) if name in self.saved else file.with_weights({})
            for name, file in self._folder.named.items()
        }
        write_folder(Path(folder).expanduser(), files | weights, overwrite=overwrite)

    def _horizon(self, h: int | None) -> int:
        if h is None or h == self.h:
            return self.h
        if not isinstance(h, int | np.integer) or h < self.h:
            raise ValueError(f"h must be a whole number, at least the trained horizon of {self.h}; got {h!r}.")
        if self.schema.hist:
            raise ValueError(f"h={h} needs the historic columns {list(self.schema.hist)} beyond the data's end.")
        return int(h)

    def _seed(self, name: str, seed: int | None) -> int:
        return self.models[name].settings.seed if seed is None else seed

    def _panel(self, df: Frame | None, static_df: Frame | None, *, reach: int | None) -> Panel:
        if df is not None:
            panel = frames.read_panel(self.schema, df, static_df, reach=reach)
            return self.schema.scaling.of_panel(panel, self.schema.scaled)
        if self.stored is None:
            raise ValueError("The folder was saved without its dataset, so pass the series as df.")
        if static_df is not None:
            raise ValueError("static_df goes with df. Without df, the static columns stored in the folder are used.")
        return self.stored

    def _columns(
        self,
        name: str,
        panel: Panel,
        future: Columns,
        h: int,
        request: Request | None = None,
        *,
        return_params: bool = False,
        seed: int | None = None,
    ) -> Columns:
        model, target, seed = self.models[name], self.schema.target_col, self._seed(name, seed)
        windows = last_windows(panel, target, model.settings, future)
        warn_of_flat_windows(name, model.scaler.kind, windows)
        run = functools.partial(forecast, model, windows, h, seed)
        return named_columns(model, run, panel.scalers.get(target), request, return_params=return_params, seed=seed)

    def _point(self, name: str, panel: Panel, future: Columns) -> np.ndarray:
        (column,) = self._columns(name, panel, future, self.h).values()
        return column
