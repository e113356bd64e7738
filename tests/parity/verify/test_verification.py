"""`parity verify`, on right ports and on planted faults."""

import sys

import numpy as np
import pandas as pd
import pytest

from chronax import inference
from chronax.forecasting import scalers
from chronax.models import nhits
from parity.cli import main
from parity.core.report import Report, Status
from parity.core.runs import Choice, Run
from parity.verify.forecasts import TIE, judge_forecasts, near_tie
from parity.verify.verification import verify


@pytest.fixture
def command(monkeypatch, capsys):
    def run(*arguments):
        monkeypatch.setattr(sys, "argv", ["parity", "verify", *map(str, arguments)])
        with pytest.raises(SystemExit) as stop:
            main()
        return stop.value.code, *capsys.readouterr()

    return run


@pytest.fixture
def plant(monkeypatch):
    """Patches chronax, and keeps the patch and `predict`'s compiled functions apart."""
    inference._compiled.cache_clear()
    yield monkeypatch.setattr
    inference._compiled.cache_clear()


def test_informer_agrees_under_replayed_draws_on_a_wide_file(saved, make_shops, command, tmp_path):
    wide = make_shops([20, 20, 20])["df"].pivot(index="ds", columns="unique_id", values="y")
    wide[::-1].rename_axis("date").to_csv(tmp_path / "data.csv", sep=";", decimal=",")
    options = "--cutoffs=3", "--decimal=,", "--parity-report", tmp_path / "report.json"
    status, out, progress = command(saved("informer")[0], tmp_path / "data.csv", *options)
    assert status == 0, out
    assert "Informer: PARITY" in out
    assert "encoder.attn_layers.1.attention " in out
    assert "Forecasts: 9 windows from 3 of the 3 series." in out
    assert "Informer: comparing layers" in progress
    assert "Mean absolute error" in (tmp_path / "report.json").read_text()


def test_recurrent_models_with_every_kind_of_column(saved, nf):
    folder, frames = saved("recurrent")
    result = verify(folder, frames["df"].merge(frames["static_df"]), cutoffs=2)
    assert result.status is Status.PARITY, [str(model.report) for model in result.models]
    deepar, gru, _ = result.models
    assert set(deepar.forecasts["column"]) == {"DeepAR-df", "DeepAR-loc", "DeepAR-scale"}
    assert [any("adds a step" in note for note in each.report.notes) for each in (deepar, gru)] == [True, False]
    last = gru.forecasts[gru.forecasts["cutoff"] == "2024-02-26"]
    past, future = (part for _, part in frames["df"].groupby(frames["df"]["ds"] > "2024-02-26"))
    expected = nf.predict(folder, df=past, static_df=frames["static_df"], futr_df=future)
    np.testing.assert_allclose(last["reference"], expected["GRU"], 1e-6)
    np.testing.assert_array_equal(last["actual"], future["y"])
    picture = next(each for each in gru.report.forecasts if each.title == "GRU, s00")
    assert (picture.times[-1], picture.actual[-3:]) == ("2024-02-29 00:00:00", future["y"][:3].tolist())
    np.testing.assert_array_equal(picture.port[-3:], last["port"][:3])
    assert len(gru.forecasts) == 3 * (3 + 2)  # the shortest series has no history at the earlier cutoff
    assert gru.mean_absolute_errors["port"] == pytest.approx(
        abs(gru.forecasts["port"] - gru.forecasts["actual"]).mean()
    )


def test_a_fault_in_the_scaler_shows_in_the_forecasts(saved, command, tmp_path, plant):
    folder, frames = saved("small")
    frames["df"].to_parquet(tmp_path / "data.parquet")
    frames["static_df"].to_csv(tmp_path / "static.csv", index=False)
    plant(scalers, "EPSILON", 1e-2)
    status, out, _ = command(folder, tmp_path / "data.parquet", "--static", tmp_path / "static.csv", "--cutoffs=1")
    assert status == 1
    assert "predict differs in 2 of 2 windows" in out


def test_a_fault_too_small_for_the_forecasts_is_located(saved, plant):
    folder, frames = saved("small")
    right = nhits.NHITSBlock.__call__
    plant(nhits.NHITSBlock, "__call__", lambda *args: tuple(x * (1 + 1e-9) for x in right(*args)))
    result = verify(folder, frames["df"], frames["static_df"], cutoffs=1)
    assert result.status is Status.MISMATCH
    assert result.models[0].report.first_divergence == "blocks.0"


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda df: df.drop(5), "gap after series 's00' at 2024-02-14"),
        (lambda df: df.drop(columns="area"), "static columns ['area']. Add them to the table, or use --static"),
        (lambda df: df.groupby("unique_id").head(3), "No series is longer than the horizon"),
    ],
)
def test_bad_data_could_not_be_checked(spoil, message, saved, command, tmp_path):
    folder, frames = saved("small")
    spoil(frames["df"].merge(frames["static_df"])).to_csv(tmp_path / "data.csv", index=False)
    status, out, error = command(folder, tmp_path / "data.csv")
    assert (status, out) == (2, "")
    assert message in error


def judged(errors, ties=(), replayed=True):
    """One value a window, at a scale of 1, where the reference is exact and the allowance is 16 epsilons."""
    table = pd.DataFrame({"series": range(len(errors)), "port": 1 + np.finfo(np.float32).eps * np.array(errors)})
    table = table.assign(time=1, cutoff=0, column="m", reference=1.0, exact=1.0, scale=1.0)
    report = Report(judged=1)
    judge_forecasts(table.assign(near_tie=table.index.isin(ties)), report, replayed=replayed)
    return report


def test_the_verdict_on_forecasts():
    assert judged([0, 15]).status is Status.PARITY
    assert judged([0, 17]).status is Status.MISMATCH
    assert judged([0, np.nan], ties=[1]).status is Status.MISMATCH
    assert judged([0, 0, 0, 99], ties=[3]).status is Status.PARITY
    assert judged([0, 0, 0, 99], ties=[2, 3]).set_aside == {TIE: 1}
    assert judged([0, 0, 99], ties=[2]).status is Status.UNCHECKED
    assert judged([0, 0], replayed=False).status is Status.UNCHECKED


def test_only_the_edge_of_a_selection_can_tie():
    def tied(scores):
        run = Run(choices=[Choice(np.array([[0, 1]]), np.array([scores]), ordered=False)])
        return near_tie(run, run)

    assert tied([2, 1, 1 - 1e-6, 0])
    assert not tied([2, 2, 1, 1])
    assert not tied([2, 2])
