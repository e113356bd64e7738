"""HINT around a trained model."""

import copy

import numpy as np
import pandas as pd
import polars as pl
import pytest
from flax import nnx

import chronax
from chronax.forecasting.hierarchy import reconcile
from chronax.models import HINT

neuralforecast = pytest.importorskip("neuralforecast")
S = np.array([[1.0, 1], [1, 0], [0, 1]])


@pytest.fixture(scope="module")
def trained(nf, tmp_path_factory):
    """A fitted `NeuralForecast` for two airlines and their total, and its folder."""
    airlines = neuralforecast.utils.AirPassengersPanel[["unique_id", "ds", "y"]].astype({"y": float})
    airlines.loc[airlines["unique_id"] == "Airline2", "y"] = 400 + 200 * np.sin(np.arange(144))  # unlike the first
    df = pd.concat([airlines.groupby("ds", as_index=False)["y"].sum().assign(unique_id="Air"), airlines])
    loss = nf.losses.DistributionLoss("Normal", level=[80], num_samples=2000)
    fitted = nf.fit([("MLP", {"hidden_size": 8, "loss": loss, "scaler_type": "standard"})], df, freq="ME")
    folder = tmp_path_factory.mktemp("hint")
    fitted.save(str(folder))
    return fitted, folder


def upstream_hint(fitted, reconciliation):
    wrapped = copy.copy(fitted)
    hint = neuralforecast.models.HINT(3, S, fitted.models[0], reconciliation, alias="MLP")
    hint.futr_exog_list = hint.hist_exog_list = hint.stat_exog_list = []  # as its `fit` does
    wrapped.models = [hint]
    return wrapped


@pytest.mark.parametrize("reconciliation", ["BottomUp", "MinTraceOLS", "MinTraceWLS", "Identity"])
def test_forecasts_are_neuralforecasts_within_its_sampling_error(trained, reconciliation):
    fitted, folder = trained
    np.random.seed(0)
    theirs = upstream_hint(fitted, reconciliation).predict()
    ours = reconcile(chronax.load(folder), S, reconciliation, level=[80], num_samples=2000)
    assert list(ours) == list(theirs)
    pd.testing.assert_frame_equal(ours.iloc[:, :2], theirs.iloc[:, :2])
    deviation = (ours["MLP-hi-80"] - ours["MLP-lo-80"]).to_numpy()[:, None] / 2.563
    # A decile of n samples has a standard error of 1.71 deviations / sqrt(n). There are three rounds of sampling.
    error = 1.71 * deviation * np.sqrt(1 / 1000 + 2 / 2000)
    assert (abs(ours.iloc[:, 2:].to_numpy() - theirs.iloc[:, 2:].to_numpy()) < 5 * error).all()
    total, first, second = ours["MLP"].to_numpy().reshape(3, -1)
    assert np.allclose(total, first + second, rtol=1e-5) == (reconciliation != "Identity")


def test_the_seed_decides_the_bootstrap(trained):
    loaded = chronax.load(trained[1])
    first, again, other = (reconcile(loaded, S, "BottomUp", num_samples=50, seed=seed) for seed in (1, 1, 2))
    assert first.equals(again)
    assert not first.equals(other)


def test_a_mixture_on_a_polars_frame_and_a_longer_horizon(nf, make_shops, tmp_path):
    df = make_shops([20, 20, 20])["df"][["unique_id", "ds", "y"]]
    options = {"hidden_size": 4, "loss": nf.losses.GMM(n_components=2), "scaler_type": "standard"}
    nf.fit([("MLP", options)], df).save(str(tmp_path))
    forecasts = reconcile(chronax.load(tmp_path), S, "MinTraceWLS", num_samples=200, df=pl.from_pandas(df), h=5)
    assert forecasts.columns[2:] == ["MLP", "MLP-median", "MLP-lo-90", "MLP-lo-80", "MLP-hi-80", "MLP-hi-90"]
    total, first, second = forecasts["MLP"].to_numpy().reshape(3, 5)
    np.testing.assert_allclose(total, first + second, rtol=1e-5)


def test_neuralforecast_cannot_save_hint(trained, tmp_path):
    with pytest.raises(ValueError, match="HINT is not supported for saving"):
        upstream_hint(trained[0], "BottomUp").save(str(tmp_path))


def test_a_model_without_a_distribution_is_refused(saved):
    with pytest.raises(ValueError, match="draws from a distribution, and NHITS has none"):
        reconcile(chronax.load(saved("small")[0]), S, "BottomUp")


def test_a_hierarchy_of_other_series_is_refused(trained):
    with pytest.raises(ValueError, match="S has 2 rows, so it needs as many series"):
        reconcile(chronax.load(trained[1]), [[1], [1]], "BottomUp", num_samples=5)


@pytest.mark.parametrize(
    ("summing", "reconciliation", "message"),
    [
        (S[::-1], "BottomUp", "end in an identity matrix"),
        ([1, 1], "BottomUp", r"S must be \[series, bottom series\]"),
        ([[0, 0], [1, 0], [0, 1]], "MinTraceWLS", "row 0 has not"),
        (S, "TopDown", "reconciliation must be one of .*got 'TopDown'"),
    ],
)
def test_a_bad_hierarchy_is_refused(summing, reconciliation, message):
    with pytest.raises(ValueError, match=message):
        HINT(summing, reconciliation, rngs=nnx.Rngs(0))
