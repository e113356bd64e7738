"""Runs the two checks of a saved model: its layers, through the harness, and then each side's whole `predict`."""

import dataclasses
import os
import warnings
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import jax
import numpy as np
import pandas as pd
import polars as pl

import chronax
import parity
from parity.core.isolation import isolated
from parity.core.numerics import Precision
from parity.core.progress import track
from parity.core.report import Fault, Report
from parity.suites.positions import POSITION_TABLE
from parity.verdict.session import Session, continuing
from parity.verify import forecasts
from parity.verify.origins import Origin, origins, some_series, spread
from parity.verify.repairs import has_data_units, repair
from parity.verify.results import ModelResult, Verification
from parity.verify.tables import TableReader
from parity.verify.upstream import Upstream, UpstreamError, load_upstream

# What neuralforecast keeps on a model and uses outside `forward`. The forecasts check it.
_AROUND = ("loss", "valid_loss", "scaler", "padder_train", *(f"{x}_cat_embeddings" for x in ("futr", "hist", "stat")))
_MOST_WINDOWS, _MOST_STEPS = 64, 8192  # on which the layers are compared
_POLARS_ONLY = ("m", "w", "mo", "q", "y")  # the ends of frequencies that mean something else to pandas, or nothing


def verify(
    saved: str | os.PathLike[str],
    table: pd.DataFrame | pl.DataFrame,
    static: pd.DataFrame | pl.DataFrame | None = None,
    *,
    cutoffs: int = 10,
    step: int | None = None,
    series: int = 32,
    date_format: str | None = None,
    decimal: str = ".",
    models: Sequence[str] | None = None,
    ports: Mapping[str, type] | None = None,
    references: Mapping[str, type] | None = None,
    release: str | None = None,
    say: Callable[[str], None] = lambda line: None,
) -> Verification:
    """Checks each model in the folder `saved` on `table`, which is long or wide.

    Forecasts are made for at most `series` series, from their last `cutoffs` origins, `step` apart (by default, the
    horizon). `date_format` and `decimal` say how to read columns of text. `models`, `ports` and `release` are as for
    `chronax.load`, and `references` has your own torch classes by name. `say` is told of each stage. Bad files and
    tables raise `ValueError`.
    """
    if min(cutoffs, series, 1 if step is None else step) < 1:
        raise ValueError(f"cutoffs, step and series must be at least 1, got {cutoffs}, {step} and {series}.")
    with warnings.catch_warnings(record=True, action="always") as caught:
        forecaster = chronax.load(saved, models=models, ports=ports, release=release)
        if older := forecaster.release.followed:
            raise ValueError(
                f"The installed neuralforecast does not compute what trained this folder. {'; '.join(older)}. "
                "To check all but that, pass --release 3.3."
            )
        schema, reader = forecaster.schema, TableReader(forecaster.schema, forecaster.stored, decimal, date_format)
        whole, static = reader.frames(*(x.to_pandas() if isinstance(x, pl.DataFrame) else x for x in (table, static)))
        freq = schema.freq.step
        as_polars = isinstance(freq, str) and (isinstance(table, pl.DataFrame) or freq.endswith(_POLARS_ONLY))
        if as_polars and isinstance(whole[schema.time_col].dtype, pd.DatetimeTZDtype):
            whole[schema.time_col] = whole[schema.time_col].dt.tz_convert(None)  # as neuralforecast does with polars
        df = some_series(forecaster, whole, static, series)
        rolling = origins(forecaster, df, static, cutoffs, step or forecaster.h, as_polars=as_polars)
        answers = [forecaster.predict(**origin.frames, return_params=True) for origin in rolling]
    notes = reader.notes + list(dict.fromkeys(str(each.message) for each in caught if each.category is UserWarning))
    data = df[[schema.id_col, schema.time_col, schema.target_col]].set_axis(["series", "time", "actual"], axis=1)
    results = []
    for name, model in forecaster.saved.items():
        check = _ModelCheck(forecaster, name, (references or {}).get(model.file.model_class), rolling)
        with isolated(), warnings.catch_warnings(action="ignore"):
            session, compared = check.run([x.to_pandas() if as_polars else x for x in answers], say)
        others = [f"{other}:" for other in forecaster.saved if other != name]
        others += [each.file.path.name for each in forecaster.saved.values() if each is not model]
        session.note(*(note for note in notes if not note.startswith(tuple(others))))
        result = ModelResult(name, Report(), compared, name + forecasts.point_suffix(forecaster.models[name]))
        result.summarize(session, data.sort_values("time"), whole[schema.id_col].nunique())
        results.append(dataclasses.replace(result, report=session.report()))
    return Verification(results)


def _is_around(path: str) -> bool:
    return path.partition(".")[0] in _AROUND


class _ModelCheck:
    """Both checks of the model `name`. `reference` is its torch class, if that is the user's own."""

    def __init__(self, forecaster: Any, name: str, reference: type | None, rolling: Sequence[Origin]) -> None:
        self._name, self._reference, self._rolling = name, reference, rolling
        self._model, self._saved = forecaster.models[name], forecaster.saved[name]
        with warnings.catch_warnings(action="ignore"):
            batches = [forecaster.inputs(**origin.frames, model=name)[:] for origin in rolling]
        windows = jax.tree.map(lambda *parts: np.concatenate(parts), *batches)
        most = min(max(_MOST_STEPS // windows["y"][0].size, 1), _MOST_WINDOWS, self._model.settings.windows_a_call)
        self._batch = jax.tree.map(lambda x: x[spread(len(x), most)], windows)

    def run(self, answers: Sequence[pd.DataFrame], say: Callable[[str], None]) -> tuple[Session, pd.DataFrame]:
        """What was found, and both sides' forecasts. `answers` are the port's at each origin."""
        session = continuing(Report())
        try:
            say(f"{self._name}: comparing layers")
            session = self._compare_layers()
            session.note(*self._inherited_bugs())
            say(f"{self._name}: forecasting from {len(answers)} cutoffs on both sides")
            return session, self._compare_forecasts(answers, session)
        except UpstreamError as error:
            session.cannot_check(str(error))
            return session, pd.DataFrame()

    def _load(self, *, corrected: bool = True) -> Any:
        file = self._saved.file
        loaded = load_upstream(
            file.path, file.with_weights({}) if corrected else file.path.read_bytes(), self._reference
        )
        if (found := type(loaded.models[0]).__name__) != file.model_class and not self._reference:
            raise UpstreamError(
                f"neuralforecast would run this {file.model_class} as a plain {found}. Give your torch class with "
                f"--reference FILE.py::{file.model_class}."
            )
        return loaded

    def _compare_layers(self) -> Session:
        """The network with its trained weights, in eval mode."""
        (reference,) = self._load().models
        ignore = [key for key in reference.state_dict() if _is_around(key)]
        windows = jax.tree.map(np.asarray, jax.jit(lambda batch: self._model.prepare(batch)[0])(self._batch))
        settings: dict[str, Any] = {"weights": "trained", "modes": ["eval"], "constants": POSITION_TABLE}
        settings |= {"probes": False, "gradients": False, "ignore": ignore}
        session = continuing(report := parity.compare(reference, self._model.module, windows, **settings))
        session.describe(not_compared={path: why for path, why in report.not_compared.items() if not _is_around(path)})
        return session

    def _inherited_bugs(self) -> list[str]:
        """The upstream bugs that the port reproduces, if without them these weights forecast otherwise."""
        if not (bugs := self._saved.network.upstream_bugs(self._saved.options)):
            return []
        try:
            without = self._saved.in_dialect("default").load()
        except ValueError:
            effect = "they do not fit the model"
        else:
            first, second = (chronax.Forward(model).whole(self._batch) for model in (self._model, without))
            if (gap := float(abs(first - second).max() / abs(first).max())) < forecasts.VISIBLE:
                return []
            effect = f"the forecasts move by {gap:.2g} of their size"
        return [f"These weights depend on an upstream bug, which chronax reproduces: without it {effect}.", *bugs]

    def _compare_forecasts(self, answers: Sequence[pd.DataFrame], session: Session) -> pd.DataFrame:
        variates = forecasts.port_variates(self._model, self._batch)
        single, double = self._load(), self._load()
        reasons = [f"This model {each.reason}" for each in self._saved.corrections] + repair(single)
        repair(double)
        sides = [
            Upstream(single, Precision.FLOAT32, variates or []),
            Upstream(double, Precision.FLOAT64, variates or []),
        ]
        if reasons:
            sides.append(Upstream(self._load(corrected=False), Precision.FLOAT32, variates or []))
        parameters, parts = getattr(single.models[0].loss, "param_names", []), []
        for origin, port in zip(track(list(self._rolling), "cutoffs"), answers, strict=True):
            (rough, rough_run), (exact, exact_run), *plain = (side.predict(origin.frames) for side in sides)
            if difference := forecasts.difference_in_rows(port, rough):
                session.add_faults([Fault("", difference)])
                return pd.DataFrame()
            truth = origin.truth.reindex(forecasts.rows_of(rough)).reset_index()
            for suffix in rough.columns[2:]:
                values = {"reference": rough[suffix], "port": port[self._name + suffix], "exact": exact[suffix]}
                if plain and suffix in self._model.settings.suffixes:
                    values["unrepaired"] = plain[0][0][suffix]
                part = truth.assign(column=self._name + suffix, **{key: x.to_numpy(float) for key, x in values.items()})
                units = {} if has_data_units(suffix, parameters) else {"scale": 0.0, "size": np.nan}
                parts.append(part.assign(near_tie=forecasts.near_tie(exact_run, rough_run), **units))
        table = pd.concat(parts, ignore_index=True)
        session.note(*forecasts.deliberate_difference(table, reasons))
        if variates:
            session.note("The model draws at random in eval mode. neuralforecast was given chronax's draws.")
        if parameters:
            session.note("neuralforecast samples its quantiles, so the mean and the parameters were compared.")
        if (precision := self._saved.file.hyper_parameters.get("precision")) not in (None, 32, "32", "32-true"):
            session.note(f"It was saved with precision={precision!r}. Both sides were run in float32.")
        return forecasts.judge_forecasts(table, session, replayed=variates is not None)
