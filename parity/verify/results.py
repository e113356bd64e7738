"""What a verification found."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from parity.core.numerics import Precision
from parity.core.report import Forecast, Report, Status
from parity.core.words import count, printable
from parity.reporting.grids import plain_grid
from parity.verdict.session import Session

_PICTURES, _STEPS = 4, 480


@dataclass
class ModelResult:
    """`forecasts` has a row a value: series, time, cutoff, actual, column, reference, port and allowance.

    Where chronax differs on purpose, `reference` is a repaired neuralforecast's, and `unrepaired` the real one's. The
    frame is empty if the forecasts could not be compared. Its numbers are in the data's units. `point` names the column
    whose error against `actual` is reported.
    """

    name: str
    report: Report
    forecasts: pd.DataFrame
    point: str

    @property
    def largest_difference(self) -> pd.Series:
        """The row of `forecasts` where the two sides are farthest apart, with that `difference`."""
        gaps = (self.forecasts["port"] - self.forecasts["reference"]).abs()
        return self.forecasts.assign(difference=gaps).loc[gaps.fillna(np.inf).idxmax()]

    @property
    def mean_absolute_errors(self) -> dict[str, float]:
        """Of "reference" and "port", against the actual values."""
        rows = self.forecasts[self.forecasts["column"] == self.point]
        return {side: float((rows[side] - rows["actual"]).abs().mean()) for side in ("reference", "port")}

    def summarize(self, session: Session, data: pd.DataFrame, total_series: int) -> None:
        """Gives `session` the figures, and a few series of `data` (series, time, actual) under their forecasts."""
        if self.forecasts.empty:
            return
        rows, worst, errors = self.forecasts, self.largest_difference, self.mean_absolute_errors
        windows = len(rows[["series", "cutoff"]].drop_duplicates())
        session.note(
            f"Forecasts: {count(windows, 'window')} from {rows['series'].nunique()} of the {total_series} series.",
            f"Largest difference: {worst['difference']:.2g} in the data's units, with an allowance of "
            f"{worst['allowance']:.2g} ({worst['column']}, series {str(worst['series'])!r} at {worst['time']}).",
            f"Mean absolute error: {errors['reference']:.7g} in neuralforecast, {errors['port']:.7g} in chronax.",
        )
        latest = rows[rows["column"] == self.point].drop_duplicates(["series", "time"], keep="last")
        pictures = []
        for series in list(dict.fromkeys([worst["series"], *rows["series"].unique()]))[:_PICTURES]:
            own = latest.loc[latest["series"] == series, ["time", "reference", "port"]]
            shown = data[data["series"] == series].tail(min(2 * len(own), _STEPS)).merge(own, "left", "time")
            curves = (shown[name].tolist() for name in ("actual", "reference", "port"))
            pictures.append(Forecast(f"{self.point}, {series}", list(map(str, shown["time"])), *curves))
        session.describe(forecasts=pictures)


@dataclass
class Verification:
    """A result for each model of the folder."""

    models: list[ModelResult]

    @property
    def status(self) -> Status:
        return Status.of_all(model.report.status for model in self.models)

    def __str__(self) -> str:
        return "\n\n".join(f"{_layers(model)}\n\n{printable(model.name)}: {model.report}" for model in self.models)


def _layers(model: ModelResult) -> str:
    """Each layer's error and allowance, as shares of its scale."""
    cells = {(r.name, r.precision): f"{r.error:.1e} / {r.allowance:.1e}" for r in model.report.layers}
    names = dict.fromkeys(name for name, _ in cells)
    rows = (
        (name, *(cells.get((name, str(precision)), "") for precision in (Precision.FLOAT64, Precision.FLOAT32)))
        for name in names
    )
    return "\n".join(plain_grid([f"{model.name}, error / allowance", *map(str, Precision)], rows))
