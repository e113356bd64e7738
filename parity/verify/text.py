"""A verification as plain text."""

from collections.abc import Iterator

from parity.reporting.text import count
from parity.runs import Precision
from parity.verify.verification import ModelResult, Verification


def describe(verification: Verification) -> str:
    return "\n\n".join("\n".join(_lines(model, verification.total_series)) for model in verification.models)


def _lines(model: ModelResult, total_series: int) -> Iterator[str]:
    yield from _layers(model)
    rows, worst, errors = model.forecasts, model.largest_difference, model.mean_absolute_errors
    windows = len(rows[["series", "cutoff"]].drop_duplicates())
    yield ""
    yield f"{model.name}: {model.report}"
    yield f"Forecasts: {count(windows, 'window')} of {rows['series'].nunique()} of the {total_series} series."
    yield (
        f"Largest difference: {worst['difference']:.2g} in the data's units, with an allowance of "
        f"{worst['allowance']:.2g} ({worst['column']}, series {str(worst['series'])!r} at {worst['time']})."
    )
    yield f"Mean absolute error: {errors['reference']:.7g} in neuralforecast, {errors['port']:.7g} in chronax."


def _layers(model: ModelResult) -> Iterator[str]:
    """Each layer's error and allowance, as shares of its scale."""
    cells = {(r.name, r.precision): f"{r.error:.1e} / {r.allowance:.1e}" for r in model.report.layers}
    names = list(dict.fromkeys(name for name, _ in cells))
    table = [(f"{model.name}, error / allowance", *map(str, Precision))]
    table += [(name, *(cells.get((name, str(precision)), "") for precision in Precision)) for name in names]
    width = max(len(row[0]) for row in table)
    yield from (f"{name:{width}}  {wide:17}  {narrow}" for name, wide, narrow in table)
