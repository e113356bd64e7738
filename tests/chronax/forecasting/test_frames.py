"""Faults in frames are named with their series and time."""

import numpy as np
import pandas as pd
import pytest

import chronax


@pytest.fixture(scope="module")
def loaded(saved):
    return chronax.load(saved("small")[0])


def put(row, column, value):
    return lambda frame: frame.assign(**{column: frame[column].astype(object).where(frame.index != row, value)})


AT_25 = "series 's01' at 2024-02-15"
FAULTS = {
    "gap": ("df", lambda df: df.drop(26), f"gap after {AT_25}.*next time is 2024-02-16.*next row has 2024-02-17"),
    "duplicate": ("df", lambda df: pd.concat([df, df.loc[[25]]]), f"duplicate timestamp.*{AT_25}"),
    "frequency": ("df", lambda df: df.assign(ds=pd.date_range("2024", periods=40, freq="h")), "too short a step"),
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


def test_rolling_windows_end_with_each_series(loaded, make_shops):
    frames = make_shops([15, 3, 5])
    y = frames["df"].y.to_numpy(np.float32)
    batch = loaded.windows(frames["df"], frames["static_df"], step=2)[:]
    np.testing.assert_array_equal(batch["y"][..., 0], [y[:11], y[2:13], y[4:15], [0] * 6 + [*y[18:]]])
    np.testing.assert_array_equal(batch["mask"].sum((1, 2)), [11, 11, 11, 5])
    with pytest.raises(ValueError, match="No series is longer than the horizon of 3"):
        loaded.windows(frames["df"][15:18], frames["static_df"])
