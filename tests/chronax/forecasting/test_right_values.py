"""Where neuralforecast's arithmetic after the network is wrong: its value, and the right one that chronax gives."""

import numpy as np
import pandas as pd
import pytest
import scipy.stats

import chronax

LINEAR = {"moving_avg_window": 3, "alias": "m"}
STANDARD = {"local_scaler_type": "standard"}


def test_parameters_under_a_local_scaler(nf, train, counts):
    loss = nf.losses.DistributionLoss("StudentT", level=[80], return_params=True)
    df = counts.assign(y=counts["y"] - 300)
    folder, fitted = train([("DLinear", LINEAR | {"loss": loss})], df, options=STANDARD)
    ours, theirs = chronax.load(folder).predict(df), fitted.predict(df)
    shift, scale = (np.repeat(df.groupby("unique_id")["y"].agg(each), 3).to_numpy() for each in ("mean", np.std))
    assert (theirs["m-scale"] < 0).all()
    np.testing.assert_allclose(ours["m-loc"], theirs["m-loc"], 1e-6)
    np.testing.assert_allclose(ours["m-scale"], theirs["m-scale"] - shift, 1e-4)
    np.testing.assert_allclose(ours["m-df"], (theirs["m-df"] - shift) / scale, 0.03)  # the scale's ddof may differ
    reached = scipy.stats.t.cdf(ours["m-lo-80"], *(ours[f"m-{name}"] for name in ("df", "loc", "scale")))
    np.testing.assert_allclose(reached, 0.1, 1e-4)


def test_a_recurrent_models_quantiles(nf, train, counts):
    options = {"encoder_hidden_size": 4, "recurrent": True, "loss": nf.losses.MQLoss(level=[80]), "max_steps": 30}
    folder, fitted = train([("GRU", options | {"scaler_type": "standard"})], counts)
    ours, theirs = (side.predict(counts).filter(like="GRU") for side in (chronax.load(folder), fitted))
    assert (theirs.nunique(axis=1) == 1).all()
    np.testing.assert_allclose(ours.mean(axis=1), theirs["GRU-median"], 1e-5)
    assert ((ours["GRU-lo-80"] < ours["GRU-median"]) & (ours["GRU-median"] < ours["GRU-hi-80"])).all()


def test_a_level_that_was_not_trained_is_an_error(saved, nf):
    folder, frames = saved("direct")
    forecaster = chronax.load(folder, models=["NHITS"])
    pd.testing.assert_frame_equal(forecaster.predict(**frames, level=[80]), forecaster.predict(**frames))
    for request in ({"level": [95]}, {"level": [80, 95]}, {"quantiles": [0.1, 0.2]}):
        with pytest.raises(ValueError, match=r"NHITS was trained for the quantiles \[0.1, 0.5, 0.9\].*levels \[80\]"):
            forecaster.predict(**frames, **request)


@pytest.mark.parametrize("futr", [[], ["price"]])
def test_a_horizon_that_is_no_multiple_of_the_trained_one(futr, train, counts, assert_same_forecasts):
    df = counts.assign(price=np.cos(np.arange(len(counts))))[["unique_id", "ds", "y", *futr]]
    folder, fitted = train([("NHITS", {"mlp_units": [[4, 4]], "futr_exog_list": futr, "alias": "m"})], df)
    frames = {"df": df, "futr_df": fitted.make_future_dataframe(df, h=6).assign(price=np.sin(np.arange(12)))}
    forecaster = chronax.load(folder)
    assert_same_forecasts(forecaster.predict(**frames, h=6), fitted.predict(**frames, h=6))
    five, theirs, six = (
        side.predict(**frames, h=h)["m"].to_numpy().reshape(2, h)
        for side, h in ((forecaster, 5), (fitted, 5), (fitted, 6))
    )
    # neuralforecast's last window ends at step 5, and so forecasts the steps 3 to 5. It returns 3 and 4 as 4 and 5.
    if futr:
        np.testing.assert_allclose(five[:, 3], theirs[:, 4], 1e-5)
    else:
        np.testing.assert_allclose(five, six[:, :5], 1e-5)
    assert not np.allclose(five[:, 3:], theirs[:, 3:], 1e-4)


def test_a_distribution_rolls_forward_on_its_median(nf, train, counts):
    folder, _ = train([("DLinear", LINEAR | {"loss": nf.losses.DistributionLoss("Poisson")})], counts)
    forecaster = chronax.load(folder)
    first = forecaster.predict(counts)
    then = forecaster.predict(pd.concat([counts, first.rename(columns={"m-median": "y"})[list(counts)]]))
    both = pd.concat([first, then]).sort_values(["unique_id", "ds"], ignore_index=True)
    pd.testing.assert_frame_equal(forecaster.predict(counts, h=6), both)


def test_conformal_intervals_under_a_local_scaler(train, counts):
    from neuralforecast.utils import PredictionIntervals

    folder, fitted = train([("DLinear", LINEAR)], counts, options=STANDARD, prediction_intervals=PredictionIntervals(3))
    errors = fitted._cs_df["m"].to_numpy().reshape(2, 3, 3)
    right = np.quantile(np.concatenate([-errors, errors], 1), 0.9, axis=1).ravel()
    ours, theirs = (side.predict(counts, level=[80]) for side in (chronax.load(folder, release="3.3"), fitted))
    np.testing.assert_allclose(ours["m-hi-80"] - ours["m"], right, 1e-4)
    assert ((theirs["m-hi-80"] - theirs["m"])[3:] > 10 * right[3:]).all()  # it multiplies them by the series' scale
