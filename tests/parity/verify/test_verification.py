"""`parity verify`, on right ports and on planted faults."""

import pathlib
import re
import sys

import numpy as np
import pandas as pd
import polars as pl
import pytest
import torch

import chronax
from chronax import inference
from chronax.forecasting import frames as reading
from chronax.forecasting import scalers
from chronax.models import nhits
from parity.cli import main
from parity.core.report import Report, Status
from parity.core.runs import Choice, Run
from parity.verdict.session import continuing
from parity.verify.forecasts import TIE, WIDE, judge_forecasts, near_tie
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
    inference._architecture.cache_clear()
    yield monkeypatch.setattr
    inference._architecture.cache_clear()


def test_informer_agrees_under_replayed_draws_on_a_wide_file(saved, make_shops, command, tmp_path):
    wide = make_shops([20, 20, 20])["df"].pivot(index="ds", columns="unique_id", values="y")
    wide[::-1].rename_axis("date").to_csv(tmp_path / "data.csv", sep=";", decimal=",")
    options = "--cutoffs=3", "--decimal=,", "--parity-report", tmp_path / "report.json"
    status, out, progress = command(saved("informer")[0], tmp_path / "data.csv", *options)
    assert status == 0, out
    assert "Informer: PARITY" in out
    assert "encoder.attn_layers.1.attention " in out
    assert "Forecasts: 9 windows from 3 of the 3 series." in out
    assert "These weights depend on an upstream bug" in out
    assert "merges the heads without a transpose" in out
    assert "Informer: comparing layers" in progress
    assert "Mean absolute error" in (tmp_path / "report.json").read_text()


def test_recurrent_models_with_every_kind_of_column(saved, nf):
    folder, frames = saved("recurrent")
    result = verify(folder, frames["df"].merge(frames["static_df"]), cutoffs=2)
    assert result.status is Status.PARITY, str(result)
    deepar, gru, lstm = result.models
    assert set(deepar.forecasts["column"]) == {"DeepAR", "DeepAR-df", "DeepAR-loc", "DeepAR-scale"}
    assert [any("adds a step" in note for note in each.report.notes) for each in (deepar, gru)] == [True, False]
    for model, cause in ((deepar, "inverts the local scaler on each parameter"), (lstm, "writes the average")):
        (note,) = (note for note in model.report.notes if "repaired neuralforecast" in note)
        assert cause in note
        assert f"by up to {abs(model.forecasts['port'] - model.forecasts['unrepaired']).max():.2g}" in note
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
        (lambda df: pd.concat([df, df[-1:]]), "more than one row for series 's01' at 2024-02-29"),
        (lambda df: df.drop(columns="area"), "static columns ['area']. Add them to the table, or use --static"),
        (lambda df: df.groupby("unique_id").head(3), "needs a series to have more than 3 rows"),
    ],
)
def test_bad_data_could_not_be_checked(spoil, message, saved, command, tmp_path):
    folder, frames = saved("small")
    spoil(frames["df"].merge(frames["static_df"])).to_csv(tmp_path / "data.csv", index=False)
    status, out, error = command(folder, tmp_path / "data.csv")
    assert (status, out) == (2, "")
    assert message in error


@pytest.fixture
def train(nf, tmp_path):
    def run(models, df, **options):
        nf.fit(models, df, **options).save(str(tmp_path / "model"))
        return tmp_path / "model"

    return run


NHITS = {"mlp_units": [[4, 4]], "n_blocks": [1], "stack_types": ["identity"], "activation": "Softplus"}


def test_a_misreading_of_the_users_frame_is_a_mismatch(train, make_shops, plant):
    df = make_shops([20, 20])["df"].iloc[:, :3].drop([3, 18])  # with holidays, one of them in the last horizon
    df = df.assign(grade=pd.Categorical(np.resize([10, 20, 30], len(df)))).sample(frac=1, random_state=0)
    folder = train([("NHITS", NHITS | {"futr_exog_list": ["grade"]})], df)
    result = verify(folder, df, cutoffs=1)
    assert result.status is Status.PARITY, str(result)
    assert result.models[0].forecasts["actual"].isna().sum() == 1
    assert "upstream bug" not in str(result)  # its dialect differs, but not at these sizes
    plant(reading, "_numbers", lambda schema, column: column.to_numpy(np.float32))
    assert "predict differs in 2 of 2 windows" in str(verify(folder, df, cutoffs=1))


def test_a_price_that_is_flat_and_then_cut_is_not_parity(train, make_shops):
    from neuralforecast.common._scalers import std_statistics

    df = make_shops([20] * 6)["df"].iloc[:, :4]
    folder = train([("NHITS", NHITS | {"futr_exog_list": ["price"], "scaler_type": "standard", "input_size": 7})], df)
    seen = (torch.arange(10) < 7).reshape(1, 10, 1, 1)
    scales = {x: std_statistics(torch.full((6, 10, 2, 1), x), seen, dim=1)[1].max() for x in np.arange(19.9, 21, 0.01)}
    flat = min(scales, key=scales.get)  # a price whose float32 mean is not itself
    df.loc[:19, "price"] = [flat] * 17 + [15] * 3
    (model,) = verify(folder, df, cutoffs=1).models
    assert model.report.status is Status.UNCHECKED
    assert model.report.set_aside == {WIDE: 1}
    assert "the two forecasts are far apart" in model.report.unchecked[0]
    assert any("'price' is constant" in note for note in model.report.notes)


def test_an_informer_with_one_head(train, make_shops):
    df = make_shops([30, 30, 30])["df"].iloc[:, :3]
    options = {"hidden_size": 4, "n_head": 1, "encoder_layers": 1, "factor": 1, "scaler_type": "standard"}
    (model,) = verify(train([("Informer", options)], df), df, cutoffs=1).models
    assert model.report.status is Status.PARITY, model.report
    assert (abs(model.forecasts["port"] - model.forecasts["unrepaired"]) > model.forecasts["allowance"]).any()
    assert any("repaired neuralforecast" in note and "one head" in note for note in model.report.notes)


def test_a_weekly_polars_model_of_a_spline(train, nf, make_shops):
    df = make_shops([20])["df"].iloc[:, :3].assign(ds=pd.date_range("2024-01-01", periods=20, freq="W-MON"))
    options = {
        "moving_avg_window": 3,
        "scaler_type": "robust",
        "loss": nf.losses.DistributionLoss("ISQF", num_pieces=1),
    }
    (model,) = verify(train([("DLinear", options)], pl.from_pandas(df), freq="1w"), df, cutoffs=1).models
    assert model.report.status is Status.PARITY, model.report
    assert model.forecasts["actual"].notna().all()


def test_an_older_release_cannot_be_checked_against_the_installed_one(saved):
    folder, given = saved("recurrent")
    with pytest.raises(ValueError, match=r"does not compute what trained this folder. The local scaler"):
        verify(folder, given["df"], release="3.1.2")


def test_the_last_step_of_the_porting_guide(make_shops, command, tmp_path, monkeypatch):
    section = (pathlib.Path(__file__).parents[3] / "docs/porting.md").read_text().partition("## Run your own model")[2]
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", [str(tmp_path), *sys.path])
    names = {"df": make_shops([40, 40])["df"].iloc[:, :3]}
    names["df"].to_csv("data.csv", index=False)
    for block in re.findall(r"```python\n(.*?)```", section, re.S):
        if file := re.match(r"# (\w+\.py)\n", block):
            pathlib.Path(file[1]).write_text(block)
        else:
            exec(block, names)
    assert len(names["forecasts"]) == 2 * 6
    arguments = [*re.search(r"\$ parity verify (.*)", section)[1].split(), "--cutoffs=1"]
    assert command(*arguments)[0] == 0
    status, out, _ = command(*arguments[:4])
    assert (status, "would run this Anchored as a plain DLinear" in out) == (2, True)
    port = pathlib.Path("anchored_port.py")
    port.write_text(port.read_text().replace("[:, -1:]", "[:, :1]"))
    assert command(*arguments)[0] == 1
    with pytest.raises(ValueError, match=r"Anchored, is not ported.*ports=\{'Anchored': YourPort\}"):
        chronax.load("my-model")


def judged(errors, ties=(), replayed=True, own=0):
    """One value a window, at a scale of 1. Errors are in epsilons. The allowance is 16 times the reference's `own`."""
    epsilon = float(np.finfo(np.float32).eps)
    table = pd.DataFrame({"series": range(len(errors)), "port": 1 + epsilon * np.array(errors)})
    table = table.assign(time=1, cutoff=0, column="m", reference=1 + epsilon * np.array(own), exact=1.0, scale=1.0)
    session = continuing(Report(judged=1))
    judge_forecasts(table.assign(size=1.0, near_tie=table.index.isin(ties)), session, replayed=replayed)
    return session.report()


def test_an_allowance_must_be_small_beside_the_series():
    assert judged([0] * 4, own=[0, 0, 0, 500]).set_aside == {}
    assert judged([0] * 4, own=[0, 0, 0, 550]).set_aside == {WIDE: 1}
    assert judged([0] * 4, own=[0, 0, 0, 550]).status is Status.PARITY
    assert judged([0] * 4, own=[0, 0, 550, 550]).status is Status.UNCHECKED
    assert judged([0, 0, 0, 9000], own=[0, 0, 0, 550]).status is Status.MISMATCH


def test_one_window_that_is_far_from_the_real_forecast_is_not_parity():
    assert judged([0] * 9, own=[0] * 8 + [8000]).status is Status.PARITY
    assert judged([0] * 9, own=[0] * 8 + [9000]).status is Status.UNCHECKED
    assert judged([0] * 9, own=[0] * 8 + [np.nan]).status is Status.UNCHECKED
    assert judged([0] * 8 + [9000], ties=[8]).status is Status.UNCHECKED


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
