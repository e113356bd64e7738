"""The verdict on whole forecasts: what the two sides' `predict` return, in the data's units."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import numpy as np
import pandas as pd

from parity import ties
from parity.backends.jax.program import Program
from parity.backends.jax.randomness import sampler_of
from parity.core.numerics import Precision
from parity.core.report import Fault, LayerResult, Report
from parity.core.runs import Run
from parity.core.tolerance import allowance
from parity.core.words import count

TIE = "the reference's top-k is within float32 rounding of a tie at that cutoff"
_MOST_SET_ASIDE = 0.25
_UNSTABLE = 1e-4  # as a share of the scale; it decides only what gets a note
_WINDOW = ["series", "cutoff", "column"]


class Answers(NamedTuple):
    """The forecasts at one origin: the port's, and the reference's in float32 and in float64."""

    port: pd.DataFrame
    rough: pd.DataFrame
    exact: pd.DataFrame
    near_tie: Sequence[bool]  # for each model


def port_variates(model: Any, batch: Any) -> list[np.ndarray] | None:
    """The numbers that `predict` draws for any block, or `None` if some are drawn for each window."""
    program = Program(jax.make_jaxpr(lambda: model.forecast(batch, jax.random.key(model.settings.seed)))())
    samplers = [sampler_of(step.equation) for step in program.draws]
    if program.hidden_draws or any(sampler and sampler.family != "integer" for sampler in samplers):
        return None
    values = program.values_of([number for step in program.draws for number in (step.outputs[0], step.inputs[1])], [])
    return [np.asarray(drawn - low, np.int64) for drawn, low in zip(values[::2], values[1::2], strict=True)]


def near_tie(exact: Run, rough: Run) -> bool:
    """Whether rounding could swap the last score that a selection takes with the first that it leaves."""
    for choice, margin in zip(exact.choices, ties.margins(exact, rough, Precision.FLOAT32), strict=True):
        taken = choice.indices.shape[-1]
        edge = -np.sort(-choice.scores)[..., taken - 1 : taken + 1]
        if (-np.diff(edge) <= margin).any():
            return True
    return False


def compared_columns(name: str, model: Any) -> tuple[list[str], str]:
    """The columns that neither side samples, and the one among them that is the point forecast."""
    if parameters := getattr(model.loss, "parameter_names", None):
        return [f"{name}-{parameter}" for parameter in parameters], f"{name}-loc"
    columns = [name + suffix for suffix in model.settings.suffixes]
    return columns, columns[np.abs(np.subtract(model.settings.quantiles or [0.5], 0.5)).argmin()]


def tabulate(truth: pd.DataFrame, answers: Answers, columns: Sequence[str], number: int) -> pd.DataFrame:
    """A row for each value of `columns` at one origin."""
    if not answers.port.iloc[:, :2].astype(object).equals(answers.rough.iloc[:, :2].astype(object)):
        raise RuntimeError("The two sides return forecasts for different series or times.")
    sides = {"reference": answers.rough, "port": answers.port, "exact": answers.exact}
    parts = []
    for column in columns:
        values = {side: frame[column].to_numpy(float) for side, frame in sides.items()}
        units = 0 if column.endswith("-df") else truth["scale"]  # degrees of freedom do not scale with the data
        parts.append(truth.assign(column=column, **values, scale=units, near_tie=answers.near_tie[number]))
    return pd.concat(parts)


def judge_forecasts(table: pd.DataFrame, report: Report, *, replayed: bool) -> pd.DataFrame:
    """Adds the verdict on `table` to `report`, and returns it with each value's `allowance`.

    Each window has the harness's float32 allowance, from the reference's own error on it. One window's error can be
    small by luck, so it counts as at least the median window's, as a share of its scale.
    """

    def largest(values: pd.Series) -> pd.Series:
        return values.abs().groupby([table[key] for key in _WINDOW], observed=True).transform("max")

    scale = np.maximum(table["scale"], largest(table["exact"])).clip(lower=np.finfo(np.float32).tiny)
    own = largest(table["reference"] - table["exact"]) / scale
    allowed = np.maximum(own, own.median()).map(lambda share: allowance(share, 1.0, Precision.FLOAT32))
    error = ((table["port"] - table["exact"]).abs() / scale).fillna(np.inf)
    defined = np.isfinite(table[["reference", "exact"]]).all(axis=1)
    wrong = (error > allowed) & defined
    aside = {TIE: wrong & table["near_tie"] & np.isfinite(error), "the reference's forecast is not finite": ~defined}
    if not replayed:
        aside = {"the model draws anew for each window in eval mode, which predict cannot replay": defined | True}
    judged = ~np.any(list(aside.values()), axis=0)

    def windows(rows: Any) -> int:
        return len(table.loc[rows, _WINDOW[:2]].drop_duplicates())

    report.set_aside.update({reason: windows(rows) for reason, rows in aside.items() if rows.any()})
    if windows(~judged) > _MOST_SET_ASIDE * windows(slice(None)):
        report.unchecked.append("Too many of the forecasts were set aside to call them the same.")
    if (unstable := judged & (own > _UNSTABLE)).any():
        report.notes.append(
            f"In {count(windows(unstable), 'window')} the reference's own float32 forecast is far from its float64 "
            "one, as when a scaler meets a constant history. The allowance there is as wide."
        )
    if judged.any():
        worst = (error / allowed)[judged].idxmax()
        report.layers.append(LayerResult("forecast", str(Precision.FLOAT32), error[worst], allowed[worst]))
        if wrong[worst]:
            row = table.loc[worst]
            message = (
                f"predict differs in {windows(wrong & judged)} of {windows(slice(None))} windows: {row['column']} is "
                f"{row['port']:.9g} in the port and {row['reference']:.9g} in the reference; "
                f"allowance {allowed[worst] * scale[worst]:.2g}"
            )
            seen = f"series {str(row['series'])!r} at {row['time']}, forecast from {row['cutoff']}"
            report.faults.append(Fault("", message, seen))
    return table.assign(allowance=allowed * scale).drop(columns=["scale", "exact", "near_tie"])
