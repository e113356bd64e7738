"""Runs the two checks of a saved model: its layers, through the harness, and then each side's whole `predict`."""

import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any

import jax
import numpy as np
import pandas as pd

import chronax
from parity.backends.torch.expected import Baseline
from parity.core.case import Inputs
from parity.core.isolation import isolated
from parity.core.numerics import Precision
from parity.core.progress import track
from parity.core.report import Report
from parity.core.settings import Settings
from parity.suites.positions import POSITION_TABLE
from parity.verdict.session import Examination, Reference
from parity.verdict.tally import Tally
from parity.verify import forecasts
from parity.verify.origins import Origin, checked_frames, origins, spread
from parity.verify.results import ModelResult, Verification
from parity.verify.tables import as_long
from parity.verify.upstream import Upstream, load_upstream

# What neuralforecast keeps on a model and uses outside `forward`. The forecasts check it.
_AROUND = ("loss.", "valid_loss.", "scaler.", "futr_cat_embeddings.", "hist_cat_embeddings.", "stat_cat_embeddings.")
_BATCHES, _MOST_WINDOWS, _MOST_STEPS = 4, 16, 4096


def verify(
    saved: Path,
    table: pd.DataFrame,
    static: pd.DataFrame | None = None,
    *,
    cutoffs: int = 10,
    step: int | None = None,
    series: int = 32,
    date_format: str | None = None,
    say: Callable[[str], None] = lambda line: None,
) -> Verification:
    """Checks each model in the folder `saved` on `table`, which is long or wide.

    Forecasts are made for at most `series` series, from their last `cutoffs` origins, `step` apart (by default, the
    horizon). `say` is told of each stage. Bad files and tables raise `ValueError`.
    """
    if min(cutoffs, series, 1 if step is None else step) < 1:
        raise ValueError(f"cutoffs, step and series must be at least 1, got {cutoffs}, {step} and {series}.")
    with warnings.catch_warnings(record=True, action="always") as caught:
        forecaster = chronax.load(saved)
    schema, step = forecaster.schema, step or forecaster.h
    names = {"id_col": schema.id_col, "time_col": schema.time_col, "target_col": schema.target_col}
    long = as_long(table, **names, dated=not isinstance(schema.freq, int), date_format=date_format)
    df, static = checked_frames(forecaster, long, static, series)
    rolling = origins(forecaster, df, static, cutoffs, step)
    with isolated():
        say("Loading the model in neuralforecast")
        reports, variates = [], []
        for (name, model), reference in zip(forecaster.models.items(), load_upstream(saved).models, strict=True):
            say(f"{name}: comparing layers")
            windows = forecaster.windows(df, static, model=name, step=step)
            reports.append(_compare_layers(reference, model, windows))
            reports[-1].notes += [str(w.message) for w in caught if str(w.message).startswith(f"{reference.alias}_")]
            variates.append(forecasts.port_variates(model, windows[:1]))
        say(f"Forecasting from {len(rolling)} cutoffs on both sides")
        answers = _forecast(forecaster, saved, rolling, [each or [] for each in variates])
    results, data = [], df[list(names.values())].set_axis(["series", "time", "actual"], axis=1)
    for number, ((name, model), report) in enumerate(zip(forecaster.models.items(), reports, strict=True)):
        columns, point = forecasts.compared_columns(name, model)
        parts = [forecasts.tabulate(o.truth, a, columns, number) for o, a in zip(rolling, answers, strict=True)]
        replayed = variates[number] is not None
        judged = forecasts.judge_forecasts(pd.concat(parts, ignore_index=True), report, replayed=replayed)
        results.append(ModelResult(name, report, judged, point))
        results[-1].summarize(data, long[schema.id_col].nunique())
    return Verification(results)


def _compare_layers(reference: Any, model: Any, windows: Any) -> Report:
    """The network with its trained weights, in eval mode, on windows from all over the data."""
    ignore = [key for key in reference.state_dict() if key.startswith(_AROUND)]
    live, tally = Reference(reference, Settings(weights="trained", constants=POSITION_TABLE, ignore=ignore)), Tally()
    linked = live.link(model.module)
    tally.report.faults += linked.faults
    if not linked.port:
        return tally.close()
    examination = Examination(linked, tally, strict=False)
    size = min(max(_MOST_STEPS // windows[:1]["y"].size, 1), _MOST_WINDOWS, len(windows))
    chosen = spread(len(windows), size * min(_BATCHES, len(windows) // size)).reshape(-1, size)
    prepare = jax.jit(lambda batch: model.prepare(batch)[0])
    for seed, indices in enumerate(track(list(chosen), "batches")):
        inputs = Inputs((jax.tree.map(np.asarray, prepare(windows[indices])),), {})
        case = live.case(inputs, "the data's", "eval", seed, gradients=False)
        baseline = live.answer(case)
        if isinstance(baseline, Baseline):
            examination.examine(baseline)
        else:
            tally.refuse(case, baseline, counts=True)
    return tally.close()


def _forecast(forecaster: Any, saved: Path, rolling: list[Origin], variates: list[Any]) -> list[forecasts.Answers]:
    sides = [Upstream(saved, precision, variates) for precision in (Precision.FLOAT32, Precision.FLOAT64)]
    answers = []
    for origin in track(rolling, "cutoffs"):
        port = forecaster.predict(**origin.frames, return_params=True)
        (rough, rough_runs), (exact, exact_runs) = (side.predict(origin.frames) for side in sides)
        answers.append(forecasts.Answers(port, rough, exact, list(map(forecasts.near_tie, exact_runs, rough_runs))))
    return answers
