"""`chronax.load`: a folder saved by neuralforecast, as JAX models that predict, fine-tune and save."""

import collections
import os
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pandas as pd

from chronax.forecasting import configuration, frames
from chronax.forecasting.columns import Conformal, named_columns, read_request
from chronax.forecasting.folder import CONFIGURATION, Folder, alias_of, read_folder, reading, write_folder
from chronax.forecasting.inference import forecast
from chronax.forecasting.model_file import corrected, dump_model, load_model
from chronax.forecasting.panel import Panel
from chronax.forecasting.windows import WindowSet, last_windows, rolling_windows
from chronax.layers.options import at_least, choose


def load(folder: str | os.PathLike[str]) -> "Forecaster":
    """Opens a folder that `NeuralForecast.save` wrote. Neither torch nor neuralforecast is imported.

    Each model is built in the dialect that it was trained in. A setting that cannot be honoured raises `ValueError`.
    """
    path = Path(folder).expanduser()
    return Forecaster(path, read_folder(path))


class Forecaster:
    """The models of a saved folder. `models` maps the name of each one's forecast column to its `TrainedModel`."""

    def __init__(self, path: Path, folder: Folder) -> None:
        repeats: collections.Counter[str] = collections.Counter()
        self._files = {}
        for file in folder.models:
            alias = alias_of(file.path)
            self._files[f"{alias}{repeats[alias] or ''}"] = corrected(file)
            repeats[alias] += 1
        if len(self._files) < len(folder.models):
            raise ValueError(f"Two models in {path} would give their forecasts one name. Give them other aliases.")
        self.models = {name: load_model(file) for name, file in self._files.items()}
        self._side_files = folder.side_files
        saved = folder.configuration
        with reading(path / f"{CONFIGURATION}.json"):
            self.h: int = saved["h"]
            self.schema = configuration.read_schema(saved, [model.settings for model in self.models.values()])
            self._conformal = configuration.read_conformal(saved)
            self._stored = configuration.stored_panel(saved, folder.dataset)

    def __repr__(self) -> str:
        return f"Forecaster(models={list(self.models)}, h={self.h})"

    def predict(
        self,
        df: pd.DataFrame | None = None,
        static_df: pd.DataFrame | None = None,
        futr_df: pd.DataFrame | None = None,
        *,
        level: Sequence[float] | None = None,
        quantiles: Sequence[float] | None = None,
        return_params: bool = False,
        seed: int | None = None,
    ) -> pd.DataFrame:
        """The next `h` steps of every series, in the rows and columns that `NeuralForecast.predict` returns.

        Without `df`, the series stored in the folder are used. `return_params` adds a distribution's parameters, if
        its loss does not already. `seed` replaces the `random_seed` of a model that draws.
        """
        schema, request = self.schema, read_request(level, quantiles)
        panel = self._panel(df, static_df, reach=max(model.settings.history for model in self.models.values()))
        times = frames.future_times(schema, panel, self.h)
        future = frames.read_future(schema, futr_df, panel, times)
        table = {schema.id_col: panel.ids.repeat(self.h), schema.time_col: times}
        scaler = panel.scalers.get(schema.target_col)
        for name, model in self.models.items():
            conformal = self._conformal_for(name) if request else None
            windows = last_windows(panel, schema.target_col, model.settings, future)
            values = forecast(model, windows, model.settings.seed if seed is None else seed)
            if request and conformal:
                columns = conformal.columns(name, panel.ids, values[..., 0], request)
            else:
                columns = named_columns(model, values, request, return_params=return_params)
            for suffix, column in columns.items():
                table[name + suffix] = (scaler.invert(column) if scaler else column).astype(np.float32).ravel()
        return pd.DataFrame(table)

    def windows(
        self,
        df: pd.DataFrame | None = None,
        static_df: pd.DataFrame | None = None,
        *,
        model: str | None = None,
        step: int = 1,
    ) -> WindowSet:
        """Rolling windows with known targets, for fine-tuning. Index them to get a batch for `training_loss`.

        `model` says whose windows, if the folder has several.
        """
        at_least(1, step=step)
        if model is None and len(self.models) == 1:
            (model,) = self.models
        settings = choose("model", str(model), self.models).settings
        return rolling_windows(self._panel(df, static_df, reach=None), self.schema.target_col, settings, step)

    def save(self, folder: str | os.PathLike[str], *, overwrite: bool = False) -> None:
        """Writes the folder that was loaded, with the models' present weights, for `NeuralForecast.load`."""
        if list(self.models) != list(self._files):
            raise ValueError(
                f"Only the models that were loaded, {list(self._files)}, can be saved: {list(self.models)}."
            )
        files = {file.path.name: dump_model(self.models[name], file) for name, file in self._files.items()}
        write_folder(Path(folder).expanduser(), self._side_files | files, overwrite=overwrite)

    def _panel(self, df: pd.DataFrame | None, static_df: pd.DataFrame | None, *, reach: int | None) -> Panel:
        if df is not None:
            return frames.read_panel(self.schema, df, static_df, reach=reach)
        if self._stored is None:
            raise ValueError("The folder was saved without its dataset, so pass the series as df.")
        if static_df is not None:
            raise ValueError("static_df goes with df. Without df, the static columns stored in the folder are used.")
        return self._stored

    def _conformal_for(self, name: str) -> Conformal | None:
        """Where the intervals of a model come from, if not from its own outputs."""
        if self.models[name].loss.outputs > 1:
            return None
        if self._conformal is None:
            raise ValueError(
                f"{name} forecasts a single value, so level and quantiles need conformal scores, and the folder has "
                "none. Fit it with prediction_intervals=, or with MQLoss or DistributionLoss."
            )
        return self._conformal
