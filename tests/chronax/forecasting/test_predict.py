"""`predict` against `NeuralForecast.predict`, for models that neuralforecast trained and saved."""

import functools
import subprocess
import sys

import jax
import numpy as np
import pandas as pd
import pytest
import scipy.stats

import chronax
from chronax.forecasting.series_scalers import KINDS

pytestmark = pytest.mark.filterwarnings("ignore:DeepAR_0.safetensors is a DeepAR", "ignore:The folder does not say")
load = functools.cache(chronax.load)
LINEAR = ("DLinear", {"moving_avg_window": 3})


def sampled(forecasts):
    """The columns that neuralforecast estimates from samples."""
    names = [column.removesuffix("-loc") for column in forecasts if column.endswith("-loc")]
    exact = ("-df", "-loc", "-scale")
    return [c for c in forecasts if c.partition("-")[0].partition("_ql")[0] in names and not c.endswith(exact)]


# In the "recurrent" folder these differ on purpose, as test_right_values.py shows.
DEVIATING = ["DeepAR-df", "DeepAR-scale", "LSTM-median", "LSTM-lo-50", "LSTM-hi-50"]


@pytest.mark.parametrize("name", ["direct", "recurrent", "multivariate"])
def test_forecasts_agree(name, saved, nf, assert_same_forecasts):
    folder, frames = saved(name)
    ours, theirs = load(folder).predict(**frames), nf.trained[folder].predict(**frames)
    assert list(ours) == list(nf.predict(folder, **frames))  # loading sorts the models
    assert sorted(ours) == sorted(theirs)
    assert_same_forecasts(ours, theirs[ours.columns], sampled(theirs) + DEVIATING)


def test_deepar_keeps_the_window_that_loading_lengthens_upstream(saved, nf, tmp_path):
    folder, _ = saved("recurrent")
    with pytest.warns(UserWarning, match="DeepAR_0.safetensors is a DeepAR, to whose window NeuralForecast.load adds"):
        loaded = chronax.load(folder)
    loaded.save(tmp_path)
    upstream = [
        side.models[0].inference_input_size for side in (nf.trained[folder], nf.load(folder), nf.load(tmp_path))
    ]
    assert (loaded.models["DeepAR"].settings.history, upstream) == (9, [9, 10, 9])


def test_an_informer_with_one_head_warns(nf, make_shops, tmp_path):
    df = make_shops([12])["df"][["unique_id", "ds", "y"]]
    nf.fit([("Informer", {"hidden_size": 2, "n_head": 1, "encoder_layers": 1})], df).save(str(tmp_path))
    with pytest.warns(UserWarning, match="one head, for which neuralforecast lets the series of a batch share"):
        chronax.load(tmp_path)


def test_new_shuffled_series_with_unseen_categories_and_masked_rows(saved, nf, make_shops, assert_same_forecasts):
    folder, _ = saved("recurrent")
    frames = make_shops([14, 9, 20, 3], seed=1)
    frames["df"].loc[::4, "shop"] = "unseen"
    frames["df"]["available_mask"] = (np.arange(len(frames["df"])) % 5 > 0).astype(int)
    frames["static_df"].loc[0, "region"] = "unseen"
    frames = {key: frame.sample(frac=1, random_state=0) for key, frame in frames.items()}
    theirs = nf.trained[folder].predict(**frames)
    assert_same_forecasts(load(folder).predict(**frames), theirs, sampled(theirs) + DEVIATING)


def test_the_stored_series_are_used_without_df(saved, nf, assert_same_forecasts):
    folder, frames = saved("recurrent")
    theirs = nf.trained[folder].predict(futr_df=frames["futr_df"])
    assert_same_forecasts(load(folder).predict(futr_df=frames["futr_df"]), theirs, sampled(theirs) + DEVIATING)


@pytest.mark.parametrize("request_", [{}, {"level": [95, 50]}, {"quantiles": [0.9, 0.2]}])
def test_a_distributions_columns_are_the_limit_of_upstreams_samples(request_, saved, nf, assert_same_forecasts):
    folder, frames = saved("multivariate")
    ours = chronax.load(folder, models=["iTransformer"]).predict(**frames, **request_)
    theirs = nf.predict(folder, **frames, **request_).filter(regex="^(?!TSMixerx)")
    assert_same_forecasts(ours, theirs, sampled(theirs))
    for column in sampled(theirs):  # 5 standard errors of the 2.5% quantile of 4000 samples
        assert (abs(ours[column] - theirs[column]) < 0.22 * ours["iTransformer-scale"]).all()


def test_student_quantiles_are_exact(saved):
    folder, frames = saved("direct")
    ours = load(folder).predict(**frames, seed=0)
    parameters = [ours[f"DLinear1-{name}"] for name in ("df", "loc", "scale")]
    np.testing.assert_allclose(scipy.stats.t.cdf(ours["DLinear1-lo-80"], *parameters), 0.1, 1e-4)


@pytest.mark.parametrize("kind", KINDS)
def test_series_scalers_on_air_passengers(kind, nf, tmp_path, assert_same_forecasts):
    from neuralforecast.utils import AirPassengersPanel

    names = {"id_col": "airline", "time_col": "month", "target_col": "passengers"}
    df = AirPassengersPanel[["unique_id", "ds", "y"]].set_axis(names.values(), axis=1)
    fitted = nf.fit([LINEAR], df, freq="ME", options={"local_scaler_type": kind}, **names)
    fitted.save(str(tmp_path), save_dataset=False)
    assert_same_forecasts(chronax.load(tmp_path).predict(df.iloc[30:]), fitted.predict(df.iloc[30:]))
    with pytest.raises(ValueError, match="saved without its dataset"):
        chronax.load(tmp_path).predict()


@pytest.mark.parametrize(
    ("freq", "times", "ids"),
    [
        (2, np.arange(0, 24, 2), [10, 9]),
        ("B", pd.bdate_range("2024-01-01", periods=12), pd.Categorical(["b", "a"], ["z", "b", "a"])),
        ("h", pd.date_range("2024-03-30 14:00", periods=12, freq="h", tz="Europe/Paris"), ["x", "y"]),
    ],
    ids=["counts", "business days", "clock change"],
)
def test_kinds_of_time_and_id(freq, times, ids, nf, tmp_path, assert_same_forecasts):
    df = pd.DataFrame({"unique_id": ids}).merge(pd.DataFrame({"ds": times}), how="cross").iloc[:-1]
    df["y"] = np.sin(np.arange(len(df)))
    fitted = nf.fit([LINEAR], df, freq=freq)
    fitted.save(str(tmp_path))
    assert_same_forecasts(chronax.load(tmp_path).predict(df), fitted.predict(df))


@pytest.mark.parametrize("method", ["conformal_distribution", "conformal_error"])
def test_conformal_intervals(method, nf, make_shops, tmp_path, assert_same_forecasts):
    from neuralforecast.utils import PredictionIntervals

    df = make_shops([20, 25])["df"][["unique_id", "ds", "y"]]
    fitted = nf.fit([LINEAR], df, prediction_intervals=PredictionIntervals(3, method))
    fitted.save(str(tmp_path))
    loaded = chronax.load(tmp_path)
    for request in ({"level": [90, 50]}, {"quantiles": [0.1, 0.5, 0.7]}):
        theirs = fitted.predict(df, **request)
        assert_same_forecasts(loaded.predict(df, **request).astype(theirs.dtypes), theirs)
    with pytest.raises(ValueError, match="Series 'new' has no conformal scores"):
        loaded.predict(df.replace({"s00": "new"}), level=[80])


def test_informer_is_seeded_and_blind_to_other_series(saved, make_shops):
    loaded, df = load(saved("informer")[0]), make_shops([12] * 70)["df"]
    everyone = loaded.predict(df)
    pd.testing.assert_frame_equal(loaded.predict(df), everyone, check_exact=True)
    assert not np.allclose(loaded.predict(df, seed=2).Informer, everyone.Informer)
    alone = loaded.predict(df[df.unique_id == "s67"])
    np.testing.assert_allclose(alone.Informer, everyone.Informer[everyone.unique_id == "s67"], 1e-6)


def test_a_series_has_one_forecast_in_every_size_of_block(saved, make_shops):
    loaded, frames = load(saved("small")[0]), make_shops([9] * 70)
    everyone = loaded.predict(**frames)
    for count in (1, 3, 5, 17):
        last = everyone.unique_id.unique()[-count:]
        some = loaded.predict(**{name: frame[frame.unique_id.isin(last)] for name, frame in frames.items()})
        pd.testing.assert_frame_equal(some, everyone[everyone.unique_id.isin(last)].reset_index(drop=True), rtol=1e-5)


def test_four_sizes_of_block_serve_any_count_of_series(saved, make_shops, caplog):
    loaded = load(saved("small")[0])
    for count in (1, 4, 16, 64):
        loaded.predict(**make_shops([9] * count))
    with jax.log_compiles():
        for count in (2, 3, 5, 15, 17, 63, 65, 200):
            assert len(loaded.predict(**make_shops([9] * count))) == 3 * count
        assert "Compiling" not in caplog.text
        jax.jit(lambda x: x + 1)(0)
        assert "Compiling" in caplog.text


def test_neither_torch_nor_neuralforecast_is_imported(saved):
    code = (
        "import sys, chronax; assert 'jax' not in sys.modules;"
        "chronax.load(sys.argv[1]).predict(); assert not {'torch', 'neuralforecast'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", code, saved("informer")[0]], check=True)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"level": [80]}, "NHITS forecasts a single value, so level and quantiles need conformal scores"),
        ({"level": 80}, "level must be a list of numbers between 0 and 100"),
        ({"quantiles": [1.0]}, "quantiles must be a list of numbers between 0 and 1"),
        ({"h": 2}, "h must be a whole number, at least the trained horizon of 3; got 2"),
        ({"h": 6}, r"h=6 needs the historic columns \['visits'\] beyond"),
        ({"level": [80], "quantiles": [0.1]}, "not both"),
    ],
)
def test_bad_requests(arguments, message, saved):
    folder, frames = saved("small")
    with pytest.raises(ValueError, match=message):
        load(folder).predict(**frames, **arguments)


def test_a_multivariate_model_needs_its_number_of_series(saved, make_shops):
    with pytest.raises(ValueError, match="trained on 3 series together, and the data has 2"):
        load(saved("multivariate")[0]).predict(**make_shops([9, 9]))
