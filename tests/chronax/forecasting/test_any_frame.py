"""`predict` against neuralforecast's own, on drawn frames and drawn options."""

import tempfile
import warnings

import numpy as np
import pandas as pd
import polars as pl
from hypothesis import HealthCheck, Phase, given, seed, settings
from hypothesis import strategies as st

import chronax
from chronax.forecasting import scalers, series_scalers

H = 3
# The model's frequency -> pandas' name for the steps of the data.
PANDAS = {name: name for name in ("D", "B", "h", "15min", "W-WED", "MS", "ME", "QS")} | {1: 1, 5: 5}
POLARS = {"1d": "D", "1w": "W-MON", "1mo": "MS", "2mo": "2ME", "15m": "15min", "1q": "QS", "1h": "h", 1: 1}
IDS = {
    "text": lambda n: pd.Series(["b", "10", "9", "é"][:n], dtype="str"),
    "object": lambda n: pd.Series(["1.10", "1.1", "NA", "01"][:n], dtype=object),
    "integer": lambda n: pd.Series([10, 9, -1, 100][:n]),
    "category": lambda n: pd.Series(pd.Categorical(list("cadb")[:n], list("zdcba"))),
}
MODELS = {
    "NHITS": {"mlp_units": [[4, 4]], "n_blocks": [1], "stack_types": ["identity"], "activation": "Softplus"},
    "GRU": {"encoder_hidden_size": 4, "encoder_n_layers": 1, "recurrent": True},
    "TSMixerx": {"ff_dim": 4, "n_block": 1},
}
# Column -> the list that names it, and whether it is embedded.
COLUMNS = {
    "price": ("futr", False),
    "promo": ("futr", False),
    "grade": ("futr", False),
    "day": ("futr", True),
    "visits": ("hist", False),
    "shop": ("hist", True),
    "available_mask": ("hist", False),
    "area": ("stat", False),
    "region": ("stat", True),
}


def make_frames(rng, steps, zone, ids, lengths, h, *, gaps, masks, target):
    parts = []
    for index, length in enumerate(lengths):
        count = length + h + 9
        if isinstance(steps, int):
            times = pd.Index(steps * np.arange(count))
        else:  # the hours and days pass a change of clocks
            times = pd.date_range(end="2024-03-31 06:00" if zone else "2024-03-31", periods=count, freq=steps, tz=zone)
        past = np.sort(rng.choice(count - h - 1, length - 1, replace=False)) if gaps else np.arange(9, count - h - 1)
        times = times[[*past, *range(count - h - 1, count)]]
        rows = len(times)
        part = pd.DataFrame(
            {"unique_id": ids.iloc[[index] * rows].array, "ds": times, "ahead": np.arange(rows) >= length}
        )
        part["y"] = pd.Series(rng.poisson(30 * (index + 1), rows) + 1).astype(target)
        part["price"], part["visits"] = rng.uniform(1, 3, rows), rng.integers(1, 99, rows, dtype=np.int32)
        part["promo"], part["grade"] = np.arange(rows) % 3 == 0, np.resize([30, 10, 20, 20], rows)
        part["day"], part["shop"] = rng.integers(0, 5, rows), rng.choice(["01", "02", "x"], rows)
        part["available_mask"] = np.where(masks & (rng.random(rows) < 0.2), 0, 1)
        part.loc[length - 2 : length, "available_mask"] = 1
        parts.append(part)
    full = pd.concat(parts, ignore_index=True).sample(frac=1, random_state=rng)
    static = pd.DataFrame({"unique_id": ids, "area": rng.uniform(1, 2, len(ids)), "region": list("nsns")[: len(ids)]})
    return full, static.sample(frac=1, random_state=rng)


@st.composite
def cases(draw):
    rng = np.random.default_rng(draw(st.integers(0, 999)))

    def pick(values):
        """From the generator, since Hypothesis would keep most choices at their first value in so few examples."""
        return list(values)[rng.integers(len(values))]

    is_polars, name = pick([False, False, True]), pick(MODELS)
    freq, steps = pick((POLARS if is_polars else PANDAS).items())
    zone = None if is_polars or isinstance(steps, int) else pick([None, "UTC", "Europe/Berlin"])
    columns = [column for column in COLUMNS if rng.random() < 0.4]
    longer = 1 if any(COLUMNS[column][0] == "hist" for column in columns) else pick([1, 2, 3])
    ids = IDS[pick(["text", "integer"] if is_polars else IDS)](pick([2, 3, 4]))
    target = pick(["float64", "float32", "int64"] + ["Int64", "Float64"] * (not is_polars))
    shape = {"gaps": pick([False, True]), "masks": pick([False, True]), "target": target}
    full, static = make_frames(rng, steps, zone, ids, rng.integers(5, 25, len(ids)), H * longer, **shape)
    if is_polars:  # neuralforecast takes only numbers from polars
        full = full.assign(promo=full["promo"].astype("int8"), shop=full["shop"].factorize()[0])
        static["region"] = static["region"].factorize()[0]
    else:
        full["grade"] = full["grade"].astype("category")

    def listed(kind):
        return [column for column in columns if COLUMNS[column][0] == kind]

    options = MODELS[name] | {f"{kind}_exog_list": listed(kind) for kind in ("futr", "hist", "stat")}
    options |= {"n_series": len(ids)} if name == "TSMixerx" else {}
    options["cat_exog_list"] = [column for column in columns if COLUMNS[column][1]]
    options["categorical_cardinalities"] = dict.fromkeys(options["cat_exog_list"], 5)
    # With a range, neuralforecast cannot train on a window in which one of several series has no history.
    kinds = [kind for kind in scalers.KINDS if name != "TSMixerx" or "minmax" not in kind]
    options |= {"scaler_type": pick(kinds), "max_steps": 1, "exclude_insample_y": pick([False] * 4 + [True])}
    local = {"local_scaler_type": pick([None] * 3 + [kind for kind in series_scalers.KINDS if kind != "boxcox"])}
    local["local_static_scaler_type"] = pick([None, "standard"])
    # A recurrent model's quantiles differ on purpose. Beyond the horizon a direct model feeds back a sampled median.
    losses = ["MAE", "IQLoss", *["MQLoss"] * (name != "GRU"), *["Normal"] * (name == "GRU" or longer == 1)]
    masked = ["available_mask"] * shape["masks"]
    temporal = list(dict.fromkeys(["unique_id", "ds", "y", *listed("futr"), *listed("hist"), *masked]))
    frames = {
        "df": full.loc[~full["ahead"], temporal],
        "static_df": static[["unique_id", *listed("stat")]] if listed("stat") else None,
        "futr_df": full.loc[full["ahead"], ["unique_id", "ds", *listed("futr")]] if listed("futr") else None,
    }
    if is_polars:
        frames = {key: frame if frame is None else pl.from_pandas(frame) for key, frame in frames.items()}
    return (name, options), pick(losses), freq, local, frames, H * longer, pick([False, False, True])


def agrees(case, nf, assert_same_forecasts):
    (name, options), loss, freq, local, frames, h, uses_stored = case
    built = nf.losses.DistributionLoss(loss, return_params=True) if loss == "Normal" else getattr(nf.losses, loss)()
    with tempfile.TemporaryDirectory() as folder, warnings.catch_warnings(action="ignore"):
        fitted = nf.fit([(name, options | {"loss": built})], frames["df"], frames["static_df"], freq, local)
        fitted.save(folder, overwrite=True)
        arguments = ({"futr_df": frames["futr_df"]} if uses_stored else frames) | {"h": h}
        ours, theirs = chronax.load(folder, release="3.3").predict(**arguments), fitted.predict(**arguments)
    assert type(ours) is type(theirs)
    if isinstance(ours, pl.DataFrame):
        assert ours.schema == theirs.schema
        ours, theirs = ours.to_pandas(), theirs.to_pandas()
    elif uses_stored and isinstance(ours["unique_id"].dtype, pd.CategoricalDtype):  # a folder keeps no categories
        ours["unique_id"] = ours["unique_id"].cat.set_categories(theirs["unique_id"].cat.categories)
    exact = [f"{name}-loc", *[f"{name}-scale"] * (not local["local_scaler_type"])]
    assert_same_forecasts(ours, theirs, theirs.columns.difference(exact) if loss == "Normal" else ())


@seed(0)
@settings(max_examples=20, deadline=None, database=None, phases=[Phase.generate], suppress_health_check=HealthCheck)
@given(cases())
def test_forecasts_agree_on_any_frame(nf, assert_same_forecasts, case):
    agrees(case, nf, assert_same_forecasts)
