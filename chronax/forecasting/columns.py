"""A model's forecasts as named columns in the data's units, with the intervals that were asked for."""

import dataclasses
from collections.abc import Callable, Sequence

import numpy as np

from chronax.forecasting import losses
from chronax.forecasting.losses.distribution import Unit
from chronax.forecasting.series_scalers import SeriesScaler
from chronax.forecasting.trained import TrainedModel

Columns = dict[str, np.ndarray]  # suffix -> [series, h]

# An implicit quantile need not rise with its level. neuralforecast forecasts these, and takes quantiles of the results.
IMPLICIT_LEVELS = (0.01, 0.05, 0.1, 0.2, 0.3, 0.5, 0.7, 0.8, 0.9, 0.95, 0.99)


@dataclasses.dataclass(frozen=True)
class Request:
    """Quantiles in rising order, and the levels that they came from, if any."""

    quantiles: Sequence[float]
    levels: Sequence[float] = ()

    def by_suffix(self) -> dict[str, float]:
        if not self.levels:
            return {f"_ql{quantile}": quantile for quantile in self.quantiles}
        named = {
            f"-lo-{round(100 - 200 * q)}" if q < 0.5 else f"-hi-{round(100 - 200 * (1 - q))}": q for q in self.quantiles
        }
        if len(named) < len(self.quantiles):
            raise ValueError(f"Two of level={self.levels} round to one column name. Ask for them as quantiles.")
        return named


def read_request(level: Sequence[float] | None, quantiles: Sequence[float] | None) -> Request | None:
    if level is not None and quantiles is not None:
        raise ValueError("Pass level or quantiles, not both.")
    if quantiles is not None:
        return Request(_between("quantiles", quantiles, 1))
    if level is None:
        return None
    levels = _between("level", level, 100)
    return Request(sorted((50 + sign * width / 2) / 100 for width in levels for sign in (-1, 1)), levels)


def is_point(model: TrainedModel) -> bool:
    """Whether it forecasts a single value, so that its intervals must come from conformal scores."""
    return model.loss.outputs == 1 and not isinstance(model.loss, losses.Distribution | losses.IQLoss)


def check_request(name: str, model: TrainedModel, request: Request | None) -> None:
    """A model of fixed quantiles has no others."""
    if not request or not isinstance(model.loss, losses.MQLoss) or is_point(model):
        return
    trained = sorted(round(quantile, 6) for quantile in model.loss.quantiles)
    if any(round(quantile, 6) not in trained for quantile in request.quantiles):
        levels = [f"{100 - 200 * q:g}" for q in reversed(trained) if q < 0.5 and round(1 - q, 6) in trained]
        asked = f"level={request.levels}" if request.levels else f"quantiles={request.quantiles}"
        raise ValueError(
            f"{name} was trained for the quantiles {trained}, which give the levels [{', '.join(levels)}], and not for "
            f"{asked}. Ask for those, or leave it out with load(..., models=[...])."
        )


def named_columns(
    model: TrainedModel,
    run: Callable[[float], np.ndarray],
    scaler: SeriesScaler | None,
    request: Request | None,
    *,
    return_params: bool,
    seed: int,
) -> Columns:
    """`run(level)` gives the model's `[series, h, P]`, and `scaler` is the target's local one."""
    loss, settings, parameters = model.loss, model.settings, {}
    if isinstance(loss, losses.Distribution):
        values = run(0.5).astype(np.float64)
        wanted = request.by_suffix() if request else dict(zip(settings.suffixes[1:], settings.quantiles, strict=False))
        columns = {"": loss.mean(values)}
        columns |= zip(wanted, loss.quantiles(list(wanted.values()), values, seed), strict=True)
        for index, (name, unit) in enumerate(loss.units.items()):
            if return_params or f"-{name}" in settings.suffixes:
                parameters[f"-{name}"] = _parameter(values[..., index], unit, scaler)
    elif isinstance(loss, losses.IQLoss) and request:
        grid = np.stack([run(level)[..., 0] for level in IMPLICIT_LEVELS])
        columns = dict(zip(request.by_suffix(), np.quantile(grid, request.quantiles, axis=0), strict=True))
    else:
        columns = dict(zip(settings.suffixes, np.moveaxis(run(0.5), -1, 0), strict=True))
    return {suffix: scaler.invert(column) if scaler else column for suffix, column in columns.items()} | parameters


def _parameter(values: np.ndarray, unit: Unit, scaler: SeriesScaler | None) -> np.ndarray:
    """Under a Box-Cox scaler the data has no distribution of this family, so its parameters stay as they are."""
    if scaler is None or not scaler.is_affine or unit is Unit.NONE:
        return values
    return scaler.invert(values) if unit is Unit.LOCATION else scaler.invert_spread(values)


def _between(option: str, values: Sequence[float], top: int) -> list[float]:
    if np.ndim(values) != 1 or not len(values) or not all(0 < value < top for value in values):
        raise ValueError(f"{option} must be a list of numbers between 0 and {top}, ends excluded; got {values!r}.")
    return sorted(set(values))
