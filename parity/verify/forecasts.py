"""The verdict on whole forecasts: what the two sides' `predict` return, in the data's units."""

import itertools
from collections.abc import Sequence
from typing import Any

import jax
import numpy as np
import pandas as pd

from parity.backends.jax.program import Program
from parity.core.numerics import Precision
from parity.core.report import Fault, LayerResult
from parity.core.runs import Run
from parity.core.tolerance import allowance
from parity.core.words import count
from parity.matching import ties
from parity.verdict.session import Session

TIE = "the reference's top-k is within float32 rounding of a tie at that cutoff"
WIDE = "rounding alone moves the reference's forecast too far to judge it, as when a scaler meets a constant history"
# As shares of a series' size: the widest allowance that still tests something, and a difference that is not rounding.
SMALL, VISIBLE = 1e-3, 1e-5
_MOST_SET_ASIDE = 0.25
_WINDOW = ["series", "cutoff", "column"]


def port_variates(model: Any, batch: Any) -> list[np.ndarray] | None:
    """The numbers that `predict` draws for any block, or `None` if some are drawn for each window."""

    def traced(windows: int) -> Program:
        part = jax.tree.map(lambda x: x[[0] * windows], batch)
        return Program(jax.make_jaxpr(lambda: model.forecast(part, jax.random.key(model.settings.seed)))())

    program = traced(1)
    names = [step.equation.params.get("name") for step in program.draws]
    if program.hidden_draws or not {"_randint", "_uniform"}.issuperset(names):
        return None
    if names and _shapes(program) != _shapes(traced(2)):
        return None
    values = program.values_of([n for step in program.draws for n in (step.outputs[0], *step.inputs[1:3])], [])
    return [
        np.asarray(drawn - low, np.int64) if name == "_randint" else np.asarray((drawn - low) / (high - low), float)
        for name, drawn, low, high in zip(names, values[::3], values[1::3], values[2::3], strict=True)
    ]


def _shapes(program: Program) -> list[tuple[int, ...]]:
    return [step.equation.outvars[0].aval.shape for step in program.draws]


def near_tie(exact: Run, rough: Run) -> bool:
    """Whether rounding could swap the last score that a selection takes with the first that it leaves."""
    for choice, margin in zip(exact.choices, ties.margins(exact, rough, Precision.FLOAT32), strict=True):
        taken = choice.indices.shape[-1]
        edge = -np.sort(-choice.scores)[..., taken - 1 : taken + 1]
        if (-np.diff(edge) <= margin).any():
            return True
    return False


def point_suffix(model: Any) -> str:
    """Of the column that is the point forecast: the only one, a distribution's mean, or the median."""
    suffixes, quantiles = model.settings.suffixes, model.settings.quantiles
    return "" if "" in suffixes else suffixes[np.abs(np.subtract(quantiles or [0.5], 0.5)).argmin()]


def rows_of(forecasts: pd.DataFrame) -> pd.MultiIndex:
    return pd.MultiIndex.from_arrays(
        [forecasts.iloc[:, 0].astype(object), forecasts.iloc[:, 1]], names=["series", "time"]
    )


def difference_in_rows(port: pd.DataFrame, reference: pd.DataFrame) -> str | None:
    """Where the two sides forecast for other series or times, if they do."""
    for ours, theirs in itertools.zip_longest(rows_of(port), rows_of(reference)):
        if ours != theirs:
            return f"predict returns other rows: the port has {ours} where the reference has {theirs}"
    return None


def deliberate_difference(table: pd.DataFrame, reasons: Sequence[str]) -> list[str]:
    """A note of how far neuralforecast's own forecasts, the column `unrepaired`, are from the port's."""
    if not reasons:
        return []
    gaps = (table["port"] - table["unrepaired"]).abs().fillna(0)
    return [
        f"The verdict is against a repaired neuralforecast. The real one is off chronax by up to {gaps.max():.2g} "
        f"({_place(table.loc[gaps.idxmax()])}). {' '.join(reasons)}"
    ]


def _place(row: pd.Series) -> str:
    return f"{row['column']}, series {str(row['series'])!r} at {row['time']}, forecast from {row['cutoff']}"


def judge_forecasts(table: pd.DataFrame, session: Session, *, replayed: bool) -> pd.DataFrame:
    """Adds the verdict on `table` to `session`, and returns it with each value's `allowance`.

    Each window has the harness's float32 allowance, from the reference's own error on it. One window's error can be
    small by luck, so it counts as at least the median window's, as a share of its scale. A window that cannot be
    judged is set aside. There is no parity if many are, or if the two float32 forecasts are far apart in one.
    """

    def largest(values: pd.Series) -> pd.Series:
        return values.abs().groupby([table[key] for key in _WINDOW], observed=True).transform("max")

    scale = np.fmax(table["scale"], largest(table["exact"])).clip(lower=np.finfo(np.float32).tiny)
    own = largest(table["reference"] - table["exact"]) / scale
    allowed = np.maximum(own, own.median()).map(lambda share: allowance(share, 1.0, Precision.FLOAT32))
    error = ((table["port"] - table["exact"]).abs() / scale).fillna(np.inf)
    defined = np.isfinite(table[["reference", "exact"]]).all(axis=1)
    wrong = (error > allowed) & defined
    size = table["size"].replace(0, 1).fillna(np.fmax(scale, 1))  # a parameter that has no units is its own size
    aside = {
        TIE: wrong & table["near_tie"] & np.isfinite(error),
        WIDE: defined & ~wrong & (allowed * scale > SMALL * size),
        "the reference's forecast is not finite": ~defined,
    }
    if not replayed:
        aside = {"the model draws anew for each window in eval mode, which predict cannot replay": defined | True}
    judged = ~np.any(list(aside.values()), axis=0)

    def windows(rows: Any) -> int:
        return len(table.loc[rows, _WINDOW[:2]].drop_duplicates())

    session.count(set_aside=[(reason, windows(rows)) for reason, rows in aside.items() if rows.any()])
    if windows(~judged) > _MOST_SET_ASIDE * windows(slice(None)):
        session.cannot_check("Too many of the forecasts were set aside to call them the same.")
    gaps = (table["port"] - table["reference"]).abs().where(np.isfinite(table["reference"]), np.inf).fillna(np.inf)
    if replayed and (hidden := ~judged & np.isfinite(table["port"]) & (gaps > SMALL * size)).any():
        row = table.loc[gaps[hidden].idxmax()]
        session.cannot_check(
            f"In {count(windows(hidden), 'window')} that could not be judged, the two forecasts are far apart: "
            f"{row['port']:.7g} in chronax and {row['reference']:.7g} in neuralforecast ({_place(row)})."
        )
    if judged.any():
        worst = (error / allowed)[judged].idxmax()
        session.count(layers=[LayerResult("forecast", str(Precision.FLOAT32), error[worst], allowed[worst])])
        if wrong[worst]:
            row = table.loc[worst]
            message = (
                f"predict differs in {windows(wrong & judged)} of {windows(slice(None))} windows: {row['column']} is "
                f"{row['port']:.9g} in the port and {row['reference']:.9g} in the reference; "
                f"allowance {allowed[worst] * scale[worst]:.2g}"
            )
            seen = f"series {str(row['series'])!r} at {row['time']}, forecast from {row['cutoff']}"
            session.add_faults([Fault("", message, seen)])
    return table.assign(allowance=allowed * scale).drop(columns=["scale", "size", "exact", "near_tie"])
