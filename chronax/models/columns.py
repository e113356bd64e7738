"""The order of the N·Q columns in which a multivariate model returns Q outputs for each of N series.

Quantile and mixture losses read them series by series (column n·Q + q), and distribution losses parameter by parameter
(column q·N + n). A model that gives each series its own scale, or its own token, has to write the order that is read.
"""

from dataclasses import dataclass

import jax

from chronax.layers.options import choose
from chronax.models.dialects import dialect_named


@dataclass(frozen=True)
class Dialect:
    follows_loss: bool
    """If not, columns go parameter by parameter whatever reads them, so a quantile gets another series' scale."""


DIALECTS = {"default": Dialect(follows_loss=True), "neuralforecast": Dialect(follows_loss=False)}
SCRAMBLED = "Its outputs are written in another order than the loss reads them, so a series gets others' quantiles."


def writes_by_series(output_order: str, dialect: str) -> bool:
    """Whether a model in `dialect` writes series by series, when its loss reads in `output_order`."""
    read_by_series = choose("output_order", output_order, {"series": True, "parameter": False})
    return dialect_named(dialect, DIALECTS).follows_loss and read_by_series


def columns(forecast: jax.Array, h: int, *, by_series: bool) -> jax.Array:
    """`[B, h·Q, N]` -> `[B, h, N·Q]`."""
    batch, rows, n_series = forecast.shape
    forecast = forecast.reshape(batch, h, rows // h, n_series)
    return (forecast.swapaxes(2, 3) if by_series else forecast).reshape(batch, h, rows // h * n_series)
