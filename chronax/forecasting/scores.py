"""Keeps conformal scores with the weights that they were measured on."""

import dataclasses
from collections.abc import Mapping

from chronax.forecasting.conformal import Conformal
from chronax.forecasting.trained import TrainedModel
from chronax.forecasting.weights import digest

Models = Mapping[str, TrainedModel]


class Scores:
    """`conformal` was measured on the weights that `models` have now."""

    def __init__(self, conformal: Conformal | None, models: Models) -> None:
        self.conformal = conformal
        self._digests = {name: digest(model) for name, model in models.items() if conformal}

    def of(self, name: str, model: TrainedModel, h: int) -> Conformal:
        """For a forecast of `h` steps by the model `name`."""
        need = f"{name} forecasts a single value, so level and quantiles need conformal scores"
        if self.conformal is None or name + model.settings.suffixes[0] not in self.conformal.errors:
            raise ValueError(f"{need}, and the folder has none for it. Compute them with calibrate(df).")
        if self._digests.get(name) != digest(model):
            raise ValueError(f"{need}, and its weights have changed since they were measured. Call calibrate(df).")
        if h != model.settings.h:
            raise ValueError(f"{need}, and they cover {model.settings.h} steps, not h={h}.")
        return self.conformal

    def still_true(self, models: Models) -> Conformal | None:
        """`conformal` itself, or a copy without the scores of those `models` whose weights have changed."""
        if self.conformal is None:
            return None
        changed = {name: model for name, model in models.items() if self._digests.get(name) != digest(model)}
        stale = {name + suffix for name, model in changed.items() for suffix in model.settings.suffixes}
        errors = {column: values for column, values in self.conformal.errors.items() if column not in stale}
        is_whole = len(errors) == len(self.conformal.errors)
        return self.conformal if is_whole else dataclasses.replace(self.conformal, errors=errors)
