"""Each saved model's `predict`, from a data frame to a data frame."""

import functools
import tempfile
from collections.abc import Iterator, Sequence

import jax
import pandas as pd
from neuralforecast import NeuralForecast, models
from neuralforecast.utils import generate_series

import chronax
from benchmarks.duels import Duel, duel, summary
from benchmarks.models import NETWORKS
from benchmarks.operations import operations_in_jax, operations_in_torch
from benchmarks.rivals import HORIZON, MULTIVARIATE
from benchmarks.tables import header, row
from chronax_reference.neuralforecast import isolated

TARGETS = {1: 1.5, 10: 1.5, 600: 1.2}  # by the number of series
QUIET = {"logger": False, "enable_progress_bar": False, "enable_model_summary": False, "enable_checkpointing": False}


def run() -> Iterator[str]:
    yield header("Model", *(f"{count} series" for count in TARGETS))
    few, many = [], []
    for name in sorted(NETWORKS, key=str.lower):
        *small, large = line = predict_duels(name, list(TARGETS), seconds=0.5)
        few += small
        many.append(large)
        yield row(name, *(each.cell(target) for each, target in zip(line, TARGETS.values(), strict=True)))
    yield "\n" + summary("1 and 10 series", few, least=TARGETS[1])
    yield summary("600 series", many, least=TARGETS[600], mean=2.5)


def predict_duels(name: str, counts: Sequence[int], *, seconds: float) -> list[Duel]:
    """One for each number of series. A multivariate model is built for that number."""
    duels = []
    for count in counts:
        with isolated(), tempfile.TemporaryDirectory() as folder:
            theirs, df = fitted(name, count, folder), series(count)
            ours = chronax.load(folder)
            forecast = functools.partial(ours.models[name].forecast, ours.inputs(df, model=name)[:])
            together = count if name in MULTIVARIATE else 1
            of_a_window = operations_in_torch(functools.partial(theirs.predict, series(together)))
            operations = min(operations_in_jax(forecast, jax.random.key(0)), of_a_window * count // together)
            jobs = (functools.partial(side.predict, df) for side in (theirs, ours))
            duels.append(duel(*jobs, operations, seconds=seconds))
    return duels


@functools.cache
def series(count: int) -> pd.DataFrame:
    return generate_series(count, min_length=200, max_length=200)


def fitted(name: str, count: int, folder: str) -> NeuralForecast:
    """The model with its defaults, after one short step of training. It is saved in `folder`."""
    together = {"n_series": count} if name in MULTIVARIATE else {}
    # By default, a model forecasts as many windows at once as it trains on. That is kept, though the step is short.
    usual = getattr(models, name)(HORIZON, 96, **together).inference_windows_batch_size
    sizes = {"max_steps": 1, "windows_batch_size": 2, "inference_windows_batch_size": usual}
    forecaster = NeuralForecast([getattr(models, name)(HORIZON, 96, **together, **sizes, **QUIET)], freq="D")
    forecaster.fit(series(count if together else 4))
    vars(forecaster.models[0].loss).pop("distr_mean", None)  # it has a graph, which `save` cannot copy
    forecaster.save(folder, overwrite=True)
    return forecaster
