"""What a saved folder says about the data: its columns, its conformal scores and the series it was fitted on."""

import json
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
import safetensors.numpy

from chronax.forecasting import series_scalers
from chronax.forecasting.conformal import Conformal
from chronax.forecasting.encoding import TAG, encode_frame
from chronax.forecasting.folder import CONFIGURATION, FORMAT, RELEASE
from chronax.forecasting.frequency import Frequency
from chronax.forecasting.panel import MASK, Panel
from chronax.forecasting.releases import Release
from chronax.forecasting.schema import Schema
from chronax.forecasting.settings import Settings
from chronax.forecasting.tables import as_index, polars_types
from chronax.layers.options import choose
from chronax.models.base import Change

KNOWN = """
    h freq _fitted local_scaler_type local_static_scaler_type scalers_ static_scalers_ categorical_vocab_ id_col
    time_col target_col prediction_intervals _cs_df uids last_dates ds alias_to_model
"""
_REFIT = Change("3.1.6", "it scaled a new frame by the statistics of the fit", {"stored": True})


def read_schema(saved: Mapping[str, Any], models: Sequence[Settings], release: Release) -> Schema:
    if unknown := sorted(set(saved) - set(KNOWN.split())):
        raise ValueError(f"chronax cannot honour {unknown}.")
    if not saved["_fitted"]:
        raise ValueError("its models were never fitted.")
    if horizons := {settings.h for settings in models} - {saved["h"]}:
        raise ValueError(f"its horizon is h={saved['h']}, but a model in the folder has h={min(horizons)}.")

    def columns(kind: str) -> tuple[str, ...]:
        return tuple(dict.fromkeys(name for settings in models for name in getattr(settings, kind).names))

    for stream in (getattr(settings, kind) for settings in models for kind in ("futr", "hist", "stat")):
        for name, (rows, _) in zip(stream.categorical, stream.tables, strict=True):
            if not set(saved["categorical_vocab_"][name].values()) <= set(range(1, rows)):
                raise ValueError(f"it is damaged: the codes of {name!r} are not from 1 to {rows - 1}.")
    return Schema(
        id_col=saved["id_col"],
        time_col=saved["time_col"],
        target_col=saved["target_col"],
        freq=Frequency.read(saved["freq"], from_pandas=isinstance(saved.get("uids"), pd.Index)),
        futr=columns("futr"),
        hist=columns("hist"),
        static=columns("stat"),
        categories=saved["categorical_vocab_"],
        scaling=_scaling(saved, release),
    )


def _scaling(saved: Mapping[str, Any], release: Release) -> series_scalers.LocalScaling:
    kinds = {option: saved[option] for option in ("local_scaler_type", "local_static_scaler_type")}
    for option, kind in kinds.items():
        if kind is not None:
            choose(option, kind, series_scalers.KINDS)
    if not any(kinds.values()) or not release.older_options("The local scaler", [_REFIT]):
        return series_scalers.LocalScaling(*kinds.values())
    ids = as_index(saved["uids"]) if "uids" in saved else None
    stored = _statistics(saved["scalers_"], None if ids is None else len(ids)), _statistics(saved["static_scalers_"], 1)
    return series_scalers.LocalScaling(saved["local_scaler_type"], saved["local_static_scaler_type"], *stored, ids)


def _statistics(scalers: Mapping[str, Any], rows: int | None) -> dict[str, np.ndarray]:
    found = {name: scaler["stats_"] for name, scaler in scalers.items()}
    if bad := [name for name, values in found.items() if values.shape != (rows or len(values), 2)]:
        raise ValueError(f"it is damaged: the scaler of {bad[0]!r} does not have two statistics for each series.")
    return found


def read_conformal(saved: Mapping[str, Any]) -> Conformal | None:
    if (intervals := saved["prediction_intervals"]) is None:
        return None
    table, shape = saved["_cs_df"], (-1, intervals["n_windows"], saved["h"])
    ids = pd.Index(table[saved["id_col"]].unique())
    if len(table) != len(ids) * shape[1] * shape[2]:
        raise ValueError(f"it is damaged: its conformal scores are not {shape[1]} windows for each series.")
    scores = table.drop(columns=[saved["id_col"], saved["time_col"], "cutoff"], errors="ignore")
    errors = {name: column.to_numpy().reshape(shape) for name, column in scores.items()}
    return Conformal(intervals["method"], intervals["n_windows"], intervals["step_size"], ids, errors)


def with_conformal(side_files: Mapping[str, bytes], conformal: Conformal | None) -> dict[str, bytes]:
    """The files beside the models, with `conformal` in the place of their scores."""
    files = dict(side_files)
    document, sidecar = json.loads(files[f"{CONFIGURATION}.json"]), files.pop(f"{CONFIGURATION}.safetensors", None)
    stored = safetensors.numpy.load(sidecar) if sidecar else {}
    tensors = {key: value for key, value in stored.items() if not key.startswith("__hparams__._cs_df.")}
    saved = document["configuration"]
    saved |= {"prediction_intervals": None, "_cs_df": None}
    if conformal and conformal.errors:
        ids = np.asarray(conformal.ids).repeat(conformal.n_windows * saved["h"])
        columns = {saved["id_col"]: ids} | {name: errors.ravel() for name, errors in conformal.errors.items()}
        saved["_cs_df"] = encode_frame(columns, "__hparams__._cs_df", tensors)
        options = {"n_windows": conformal.n_windows, "method": conformal.method, "step_size": conformal.step}
        saved["prediction_intervals"] = {TAG: "prediction_intervals", **options}
    if tensors:
        files[f"{CONFIGURATION}.safetensors"] = safetensors.numpy.save(tensors, {"nf_format": FORMAT, "shared": "{}"})
    return files | {f"{CONFIGURATION}.json": json.dumps(document).encode()}


def with_release(side_files: Mapping[str, bytes], release: str) -> dict[str, bytes]:
    """The same with a note of the release that the user named, in a place that neuralforecast does not read."""
    document = json.loads(side_files[f"{CONFIGURATION}.json"]) | {RELEASE: release}
    return {**side_files, f"{CONFIGURATION}.json": json.dumps(document).encode()}


def stored_panel(saved: Mapping[str, Any], dataset: Mapping[str, Any] | None, schema: Schema) -> Panel | None:
    """The series of the fit, which are stored encoded and scaled. A fit on many files stores only their names."""
    if dataset is None or "temporal" not in dataset:
        return None
    ids, last_times, bounds = as_index(saved["uids"]), as_index(saved["last_dates"]), dataset["indptr"]
    rows, static = dataset["temporal"], dataset["static"]
    rises = bounds.dtype.kind == "i" and bounds.shape == (len(ids) + 1,) and (np.diff(bounds) > 0).all()
    if not (rises and bounds[0] == 0 and bounds[-1] == len(rows)):
        raise ValueError(f"it is damaged: its indptr does not divide its {len(rows)} rows into {len(ids)} series.")
    columns = dict(zip(dataset["temporal_cols"], np.ascontiguousarray(rows.T), strict=True))
    statics = {} if static is None else dict(zip(dataset["static_cols"], static.T, strict=True))
    lost = ({*schema.temporal, MASK} - columns.keys()) | (set(schema.static) - statics.keys())
    if lost or len(last_times) != len(ids) or any(len(values) < len(ids) for values in statics.values()):
        raise ValueError(f"it is damaged: it lacks {sorted(lost) or 'the last times or static values of some series'}.")
    if bad := [name for name in schema.temporal if np.isnan(columns[name][columns[MASK] != 0]).any()]:
        raise ValueError(f"it is damaged: {bad[0]!r} has NaN in rows that are available.")
    stored = _statistics(saved["scalers_"], len(ids))
    scalers = {name: series_scalers.SeriesScaler(saved["local_scaler_type"], each) for name, each in stored.items()}
    types = polars_types({schema.id_col: saved["uids"], schema.time_col: saved["last_dates"]})
    return Panel(ids, bounds.astype(np.int64), last_times, columns, statics, scalers, polars_types=types)
