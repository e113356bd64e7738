"""Conformal scores: a model's absolute errors on past windows, from which a single forecast gets its intervals."""

import dataclasses
from collections.abc import Callable, Mapping

import numpy as np
import pandas as pd

from chronax.forecasting.columns import Columns, Request
from chronax.forecasting.panel import MASK, Panel
from chronax.forecasting.schema import Schema
from chronax.layers.options import at_least, choose

METHODS = dict.fromkeys(["conformal_distribution", "conformal_error"])


@dataclasses.dataclass(frozen=True, eq=False)
class Conformal:
    """`errors` maps a forecast's column to `[series, n_windows, h]`, in the data's units. Windows are `step` apart."""

    method: str
    n_windows: int
    step: int
    ids: pd.Index
    errors: Mapping[str, np.ndarray] = dataclasses.field(default_factory=dict)

    def __post_init__(self) -> None:
        choose("The method of conformal intervals", self.method, METHODS)
        at_least(2, n_windows=self.n_windows)
        at_least(1, step=self.step)

    def has_layout_of(self, other: "Conformal") -> bool:
        same = (self.method, self.n_windows, self.step) == (other.method, other.n_windows, other.step)
        return same and list(self.ids) == list(other.ids)

    def intervals(self, column: str, ids: pd.Index, point: np.ndarray, request: Request) -> Columns:
        """The forecasts `point` of `column`, and the bounds around them."""
        rows = self.ids.get_indexer(ids)
        if (rows < 0).any():
            raise ValueError(
                f"Series {str(ids[rows.argmin()])!r} has no conformal scores. Compute them with calibrate(df)."
            )
        errors, quantiles = self.errors[column][rows], np.array(request.quantiles)
        if self.method == "conformal_distribution":
            offsets = np.quantile(np.concatenate([-errors, errors], 1), quantiles, axis=1)
        else:  # the bound below the forecast mirrors the one at the same distance from the other end of the request
            cuts = np.where(quantiles < 0.5, quantiles[::-1], quantiles)
            offsets = np.sign(quantiles - 0.5)[:, None, None] * np.quantile(errors, cuts, axis=1)
        bounds = [f"-lo-{level}" for level in reversed(request.levels)] + [f"-hi-{level}" for level in request.levels]
        suffixes = bounds or [f"-ql{quantile}" for quantile in request.quantiles]
        return {"": point} | dict(zip(suffixes, point + offsets, strict=True))

    def measure(
        self, schema: Schema, panel: Panel, h: int, predict: Callable[[Panel, Columns], np.ndarray]
    ) -> np.ndarray:
        """The errors of `predict(past, future columns)` on the last windows of `panel`, which is not yet scaled."""
        held_out = h + self.step * (self.n_windows - 1)
        if (short := panel.lengths <= held_out).any():
            raise ValueError(
                f"{self.n_windows} windows of {h} steps, {self.step} apart, need more than {held_out} rows. "
                f"Series {str(panel.ids[short.argmax()])!r} has {panel.lengths[short.argmax()]}."
            )
        last = panel.bounds[1:, None] - np.arange(held_out, 0, -1)
        if (masked := (panel.columns[MASK][last] == 0).any(1)).any():
            raise ValueError(
                f"The errors are measured on the last {held_out} rows of each series, and series "
                f"{str(panel.ids[masked.argmax()])!r} has {MASK} = 0 in them."
            )
        errors = []
        for start in range(0, held_out - h + 1, self.step):
            past, rows = schema.scaling.of_panel(panel.without_last(held_out - start), schema.scaled), last[:, start:]
            future = {name: panel.columns[name][rows[:, :h]] for name in schema.futr}
            future |= {name: past.scalers[name].apply(future[name]) for name in future.keys() & past.scalers.keys()}
            errors.append(np.abs(predict(past, future) - panel.columns[schema.target_col][rows[:, :h]]))
        return np.stack(errors, axis=1).astype(np.float32)
