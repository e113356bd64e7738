"""A model's forecasts as named columns, with the intervals that were asked for."""

import dataclasses
from collections.abc import Sequence

import numpy as np
import pandas as pd

from chronax.forecasting.losses import Distribution
from chronax.forecasting.trained import TrainedModel


@dataclasses.dataclass(frozen=True)
class Request:
    """Quantiles in rising order, and the levels that they came from, if any."""

    quantiles: Sequence[float]
    levels: Sequence[float] = ()


def read_request(level: Sequence[float] | None, quantiles: Sequence[float] | None) -> Request | None:
    if level is not None and quantiles is not None:
        raise ValueError("Pass level or quantiles, not both.")
    if quantiles is not None:
        return Request(_between("quantiles", quantiles, 1))
    if level is None:
        return None
    levels = _between("level", level, 100)
    return Request(sorted((50 + sign * width / 2) / 100 for width in levels for sign in (-1, 1)), levels)


def named_columns(
    model: TrainedModel, values: np.ndarray, request: Request | None, *, return_params: bool
) -> dict[str, np.ndarray]:
    """Suffix -> `[series, h]`, from `values` `[series, h, Q]`. Only a distribution can answer a request."""
    loss, settings = model.loss, model.settings
    if not isinstance(loss, Distribution):
        return dict(zip(settings.suffixes, np.moveaxis(values, -1, 0), strict=True))
    if request is None:
        quantiles = dict(zip(settings.suffixes[1:], settings.quantiles, strict=False))
    else:
        quantiles = {_suffix(quantile, request): quantile for quantile in request.quantiles}
    parameters = {f"-{name}": values[..., index] for index, name in enumerate(loss.parameter_names)}
    return {
        "": parameters["-loc"],
        **{suffix: loss.quantile(quantile, values) for suffix, quantile in quantiles.items()},
        **{suffix: column for suffix, column in parameters.items() if return_params or suffix in settings.suffixes},
    }


@dataclasses.dataclass(frozen=True)
class Conformal:
    """The absolute errors that `fit(prediction_intervals=...)` measured: `n_windows · h` rows for each series."""

    method: str
    n_windows: int
    errors: pd.DataFrame  # indexed by series, with a column a model

    def columns(self, name: str, ids: pd.Index, point: np.ndarray, request: Request) -> dict[str, np.ndarray]:
        """Suffix -> `[series, h]`: the forecasts `point` of the model `name`, and the bounds around them."""
        known = self.errors.index.unique()
        rows = known.get_indexer(ids)
        if (rows < 0).any():
            raise ValueError(
                f"Series {str(ids[rows.argmin()])!r} has no conformal scores: only the series of the fit have."
            )
        errors = self.errors[name].to_numpy().reshape(len(known), self.n_windows, -1)[rows]
        quantiles = np.array(request.quantiles)
        if self.method == "conformal_distribution":
            offsets = np.quantile(np.concatenate([-errors, errors], 1), quantiles, axis=1)
        else:  # the bound below the forecast mirrors the one at the same distance from the other end of the request
            cuts = np.where(quantiles < 0.5, quantiles[::-1], quantiles)
            offsets = np.sign(quantiles - 0.5)[:, None, None] * np.quantile(errors, cuts, axis=1)
        bounds = [f"-lo-{level}" for level in reversed(request.levels)] + [f"-hi-{level}" for level in request.levels]
        suffixes = bounds or [f"-ql{quantile}" for quantile in request.quantiles]
        return {"": point} | dict(zip(suffixes, point + offsets, strict=True))


def _suffix(quantile: float, request: Request) -> str:
    if not request.levels:
        return f"_ql{quantile}"
    return f"-lo-{round(100 - 200 * quantile)}" if quantile < 0.5 else f"-hi-{round(100 - 200 * (1 - quantile))}"


def _between(option: str, values: Sequence[float], top: int) -> list[float]:
    if np.ndim(values) != 1 or not len(values) or not all(0 < value < top for value in values):
        raise ValueError(f"{option} must be a list of numbers between 0 and {top}, ends excluded; got {values!r}.")
    return sorted(set(values))
