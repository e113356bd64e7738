"""Forecasts of a hierarchy of series that add up, from a loaded model and `chronax.models.HINT`."""

from collections.abc import Sequence
from typing import Any

import jax.numpy as jnp
import numpy as np
from flax import nnx
from numpy.typing import ArrayLike
from utilsforecast.processing import assign_columns, copy_if_pandas

from chronax.forecasting.forecaster import Forecaster
from chronax.forecasting.losses import Distribution
from chronax.layers.options import at_least
from chronax.models import HINT


def reconcile(
    forecaster: Forecaster,
    S: ArrayLike,
    reconciliation: str,
    *,
    level: Sequence[float] = (80, 90),
    num_samples: int = 1000,
    seed: int = 0,
    **arguments: Any,
) -> Any:
    """Each model's mean, median and intervals at `level`, after HINT has reconciled `num_samples` of its samples.

    The rows of `S` are the series, in the order of `forecaster.predict(**arguments)`. A series' samples are evenly
    spaced quantiles of its distribution, so every model must have a distribution as its loss.
    """
    at_least(1, num_samples=num_samples)
    if not all(0 < width < 100 for width in level):
        raise ValueError(f"level must be a list of numbers between 0 and 100, ends excluded; got {level!r}.")
    if others := [name for name, model in forecaster.models.items() if not isinstance(model.loss, Distribution)]:
        raise ValueError(f"HINT draws from a distribution, and {others[0]} has none. Fit it with one as its loss.")
    hint = HINT(S, reconciliation, rngs=nnx.Rngs(seed))
    grid = ((np.arange(num_samples) + 0.5) / num_samples).tolist()
    table = forecaster.predict(**arguments, quantiles=grid)
    widths = sorted(set(level))
    quantiles = {"-median": 0.5}
    quantiles |= {f"-lo-{width}": (100 - width) / 200 for width in reversed(widths)}
    quantiles |= {f"-hi-{width}": (100 + width) / 200 for width in widths}
    keys, h = list(table.columns[:2]), arguments.get("h") or forecaster.h
    result = copy_if_pandas(table[keys])
    for name in forecaster.models:
        samples = table[[f"{name}_ql{quantile}" for quantile in grid]].to_numpy().reshape(-1, h, num_samples)
        values = np.asarray(hint.forecast(jnp.asarray(samples), list(quantiles.values()))).reshape(len(table), -1)
        result = assign_columns(result, [name + suffix for suffix in ("", *quantiles)], values)
    return result
