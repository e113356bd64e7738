"""Frames as people keep them give neuralforecast's forecast, and faults are named with their series and time."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
from utilsforecast.processing import make_future_dataframe

import chronax
from chronax.forecasting.frequency import Frequency

LINEAR = ("DLinear", {"moving_avg_window": 3})


def nhits(**options):
    return [
        (
            "NHITS",
            {"mlp_units": [[4, 4]], "n_blocks": [1], "stack_types": ["identity"], "activation": "Softplus"} | options,
        )
    ]


@pytest.fixture(scope="module")
def loaded(saved):
    return chronax.load(saved("small")[0])


def put(row, column, value):
    return lambda frame: frame.assign(**{column: frame[column].astype(object).where(frame.index != row, value)})


AT_25 = "series 's01' at 2024-02-15"
FAULTS = {
    "duplicate": ("df", lambda df: pd.concat([df, df.loc[[25]]]), f"duplicate timestamp.*{AT_25}"),
    "nan": ("df", put(25, "y", np.nan), rf"'y' has a missing value \(NaN\) for {AT_25}"),
    "nan, unsorted": ("df", lambda df: put(25, "visits", None)(df)[::-1], f"'visits' has a missing value.*{AT_25}"),
    "infinity": ("df", put(25, "price", np.inf), f"'price' has 'inf' for {AT_25}"),
    "overflow": ("df", put(25, "y", 1e39), rf"'y' has '1e\+39' for {AT_25}"),
    "text": ("df", put(25, "y", "1,5"), f"'y' has '1,5' for {AT_25}"),
    "mask": ("df", lambda df: df.assign(available_mask=0.5), "'available_mask' has '0.5'.*needs 0 or 1"),
    "masked nan in the window": (
        "df",
        lambda df: put(32, "y", np.nan)(df).assign(available_mask=df.index != 32),
        "'y' has a missing value.*series 's01' at 2024-02-22.*even where available_mask is 0",
    ),
    "no id": ("df", put(25, "unique_id", None), "a row with no id or no time"),
    "text times": ("df", lambda df: df.astype({"ds": str}), "needs timestamps.* in 'ds'"),
    "column": ("df", lambda df: df.drop(columns="visits"), r"df lacks the columns \['visits'\]"),
    "empty": ("df", lambda df: df[:0], "df has no rows"),
    "no future": ("futr_df", lambda df: None, r"future values of \['price'\]. Pass them as futr_df"),
    "future row": ("futr_df", lambda df: df.drop(4), "futr_df has no row for series 's01' at 2024-03-02"),
    "future series": ("futr_df", lambda df: df[:3], r"no row for series 's01' at 2024-03-01.*\(and 2 more\)"),
    "future nan": ("futr_df", put(4, "price", np.nan), "missing value.* in 'price' for series 's01' at 2024-03-02"),
    "future twice": (
        "futr_df",
        lambda df: pd.concat([df, df[4:5]]),
        "more than one row for series 's01' at 2024-03-02",
    ),
    "future zone": ("futr_df", lambda df: df.assign(ds=df.ds.dt.tz_localize("UTC")), "those of futr_df are .*UTC"),
    "no static": ("static_df", lambda df: None, r"static columns \['area'\]. Pass them as static_df"),
    "static row": ("static_df", lambda df: df[:1], "static_df has no row for series 's01'"),
    "static twice": ("static_df", lambda df: pd.concat([df, df[1:]]), "more than one row for series 's01'"),
    "static nan": ("static_df", put(1, "area", np.nan), "missing value.* in 'area' for series 's01'"),
}


@pytest.mark.parametrize(("key", "spoil", "message"), FAULTS.values(), ids=FAULTS)
def test_faults_are_named(key, spoil, message, loaded, saved):
    frames = saved("small")[1]
    with pytest.raises(ValueError, match=message):
        loaded.predict(**frames | {key: spoil(frames[key])})


def test_what_the_model_never_reads_does_not_matter(loaded, saved):
    frames = saved("small")[1]
    df = put(31, "y", np.nan)(frames["df"]).assign(available_mask=frames["df"].index != 31, note="text")
    static_df = pd.concat([pd.DataFrame({"unique_id": ["other"], "area": [9.0]}), frames["static_df"]])
    futr_df = pd.concat([frames["futr_df"], frames["df"]])
    pd.testing.assert_frame_equal(loaded.predict(df, static_df, futr_df), loaded.predict(**frames))


def test_rows_of_another_frequency_warn(loaded, saved):
    frames = saved("small")[1]
    with pytest.warns(UserWarning, match="not one step apart at the model's frequency, D: after 2024-01-01 00:00"):
        loaded.read(frames["df"].assign(ds=pd.date_range("2024", periods=40, freq="h")), frames["static_df"])


def test_a_category_column_gives_its_codes(train, counts, assert_same_forecasts):
    df = counts.assign(grade=pd.Categorical(np.resize([10, 20, 30, 20], len(counts))))
    folder, fitted = train(nhits(futr_exog_list=["grade"]), df)
    futr = fitted.make_future_dataframe(df).assign(grade=pd.Categorical([20, 30] * 3, [10, 20, 30]))
    expected, forecaster = fitted.predict(df, futr_df=futr), chronax.load(folder)
    for same in (futr, futr.astype({"grade": int}), futr.astype({"grade": int}).astype({"grade": "category"})):
        assert_same_forecasts(forecaster.predict(df, futr_df=same), expected)
    assert not np.allclose(fitted.predict(df, futr_df=same)["NHITS"], expected["NHITS"])  # there, 20 has become code 0
    with pytest.raises(ValueError, match=r"has '40' in 'grade'.*one of the categories that df has"):
        forecaster.predict(df, futr_df=futr.assign(grade=40))


@pytest.mark.parametrize(("freq", "steps"), [("1w", "W-MON"), ("1mo", "MS"), ("1mo", "ME"), ("15m", "15min")])
def test_polars_frames_and_frequencies(freq, steps, train):
    times = pd.date_range("2023-01-01", periods=15, freq=steps)
    table = pd.DataFrame({"unique_id": "a", "ds": times[:12], "y": np.sin(np.arange(12))})
    df = pl.from_pandas(table).cast({} if freq == "15m" else {"ds": pl.Date})
    folder, fitted = train([LINEAR], df, freq=freq, save_dataset=freq != "1w")
    forecaster, expected = chronax.load(folder), fitted.predict(df)
    for ours in (forecaster.predict(df), *([forecaster.predict()] if freq != "1w" else [])):
        assert ours.schema == expected.schema
        assert ours["ds"].equals(expected["ds"])
        np.testing.assert_allclose(ours["DLinear"], expected["DLinear"], 1e-5)
    assert list(forecaster.predict(table)["ds"]) == list(times[12:])


def test_polars_times_keep_their_zone(train):
    times = pd.date_range(end="2024-04-02", periods=15, tz="Europe/Berlin")
    df = pl.from_pandas(pd.DataFrame({"unique_id": "a", "ds": times[:12], "y": np.sin(np.arange(12))}))
    folder, fitted = train([LINEAR], df, freq="1d")
    assert chronax.load(folder).predict(df)["ds"].to_list() == list(times[12:])
    assert str(fitted.predict(df)["ds"][-1]) == "2024-04-01 23:00:00"  # 01:00 in Berlin, with no zone


@pytest.mark.parametrize(
    ("old", "new"), [("M", "ME"), ("H", "h"), ("15T", "15min"), ("Q-NOV", "QE-NOV"), ("A", "YE"), ("MS", "MS")]
)
def test_frequencies_under_their_old_names(old, new):
    assert Frequency.read(old, from_pandas=True).step == pd.tseries.frequencies.to_offset(new)


def test_trading_days(train, assert_same_forecasts):
    days = pd.bdate_range("2023-01-02", "2023-12-29").drop(pd.to_datetime(["2023-01-16", "2023-12-25"]))
    df = pd.DataFrame({"unique_id": "a", "ds": days, "y": np.sin(np.arange(len(days)))})
    folder, fitted = train([LINEAR], df, freq="B")
    assert_same_forecasts(chronax.load(folder).predict(df), fitted.predict(df))


def test_a_fit_with_a_validation_frame(train, counts, assert_same_forecasts):
    late = counts["ds"] > "2024-02-25"
    folder, fitted = train([LINEAR], counts[~late], val_df=counts[late])
    assert_same_forecasts(chronax.load(folder).predict(), fitted.predict())


@pytest.mark.parametrize("scaler_type", ["identity", "standard"])
def test_the_mask_as_a_historic_column(scaler_type, train, counts, assert_same_forecasts):
    df = counts.assign(available_mask=(np.arange(len(counts)) % 4 > 0).astype(int))
    models = nhits(hist_exog_list=["available_mask"], scaler_type=scaler_type)
    folder, fitted = train(models, df, options={"local_scaler_type": "standard"})
    for frame in (df, counts):
        assert_same_forecasts(chronax.load(folder, release="3.3").predict(frame), fitted.predict(frame))


def test_missing_values_before_a_series_starts(train, counts, assert_same_forecasts):
    folder, fitted = train([LINEAR], counts, options={"local_scaler_type": "standard"})
    forecaster = chronax.load(folder, release="3.3")

    def without(rows):
        return counts.assign(y=counts["y"].mask(counts.index.isin(rows)), available_mask=~counts.index.isin(rows))

    assert_same_forecasts(forecaster.predict(without([0, 1, 30])), fitted.predict(without([0, 1, 30])))
    assert fitted.predict(without([1]))["DLinear"].hasnans
    with pytest.raises(ValueError, match=r"'y' has a missing value.*series 'a' at 2024-02-02"):
        forecaster.predict(without([1]))


def test_static_and_future_rows_are_matched_by_id(train, counts, nf, assert_same_forecasts):
    order = pd.CategoricalDtype(["z", "b", "a"])
    df = counts.assign(price=np.linspace(1, 2, len(counts))).astype({"unique_id": order})
    static = pd.DataFrame({"unique_id": pd.Series(["a", "b"], dtype=order), "area": [1.0, 9.0]})
    folder, fitted = train(nhits(futr_exog_list=["price"], stat_exog_list=["area"]), df, static)
    futr = fitted.make_future_dataframe(df).assign(price=np.arange(6.0) * 9)
    expected, forecaster = fitted.predict(futr_df=futr)["NHITS"], chronax.load(folder)
    np.testing.assert_allclose(forecaster.predict(futr_df=futr)["NHITS"], expected, 1e-6)
    assert not np.allclose(nf.predict(folder, futr_df=futr)["NHITS"], expected)
    only_a = {"df": df[df["unique_id"] == "a"], "static_df": static, "futr_df": futr}
    np.testing.assert_allclose(forecaster.predict(**only_a)["NHITS"], expected[3:], 1e-6)


@pytest.mark.parametrize(("level", "warns"), [(7.3, True), (5.0, False), (0.0, False)])
def test_constant_windows_warn_where_rounding_decides(level, warns, loaded, saved, recwarn):
    frames = saved("small")[1]
    df = frames["df"].assign(price=frames["df"]["price"].where(frames["df"].index < 32, level))
    loaded.predict(**frames | {"df": df})
    said = [str(each.message)[:70] for each in recwarn if "constant" in str(each.message)]
    assert said == ["NHITS: 'price' is constant over the last window of series 's01'. neuralf"[:70]] * warns


@pytest.mark.parametrize("freq", ["D", "3D", "h", "15min", "1500ms", "B", "W", "ME"])
@pytest.mark.parametrize("unit", ["s", "ns"])
@pytest.mark.parametrize("zone", [None, "Europe/Berlin"])
def test_future_times_are_those_of_utilsforecast(freq, unit, zone):
    """The clocks change on 31 March."""
    last = pd.DatetimeIndex(["2024-03-29 12:30", "1969-12-30", "2024-03-29 12:30"], tz=zone).as_unit(unit)
    expected = make_future_dataframe(pd.Series(range(3)), last, pd.tseries.frequencies.to_offset(freq), 4)["ds"]
    found = Frequency.read(freq, from_pandas=True).following(last, 4)
    pd.testing.assert_index_equal(found, pd.Index(expected).astype(last.dtype), check_names=False)
