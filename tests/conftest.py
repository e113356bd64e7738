"""Tiny models, trained for two steps in neuralforecast and saved once for all the tests."""

import functools
import logging
import types
import warnings

import numpy as np
import pandas as pd
import pytest

EXOG = {"futr_exog_list": ["price", "day"], "hist_exog_list": ["shop", "visits"], "stat_exog_list": ["region", "area"]}
FUTR = {"futr_exog_list": ["price"]}
CATEGORIES = {
    "cat_exog_list": ["region", "day", "shop"],
    "categorical_cardinalities": {"day": 7, "shop": 3, "region": 4},
}
PLAIN_EXOG = {"futr_exog_list": ["price"], "hist_exog_list": ["visits"], "stat_exog_list": ["area"]}
TRANSFORMER = {"hidden_size": 8, "conv_hidden_size": 4, "encoder_layers": 1}
RNN = {"encoder_hidden_size": 6, "encoder_n_layers": 1, "decoder_hidden_size": 4}
MLP = {"mlp_units": [[4, 4]]}


def shops(lengths, seed=0, h=3):
    """Daily series that end together, with every kind of column: df, static_df and futr_df."""
    rng = np.random.default_rng(seed)
    ids = np.repeat([f"s{index:02}" for index in range(len(lengths))], np.add(lengths, h))
    steps = np.concatenate([np.arange(-length, h) for length in lengths])
    times = pd.Timestamp("2024-03-01") + pd.to_timedelta(steps, "D")
    level = np.repeat(rng.uniform(20, 90, len(lengths)), np.add(lengths, h))
    full = pd.DataFrame({"unique_id": ids, "ds": times, "y": level + 5 * np.sin(steps) + rng.normal(size=len(ids))})
    full["price"], full["visits"] = rng.uniform(1, 3, (2, len(ids)))
    full["day"], full["shop"] = times.day_of_week, rng.choice(["a", "b", "c"], len(ids))
    static = pd.DataFrame({"unique_id": np.unique(ids), "area": rng.uniform(1, 2, len(lengths))})
    static["region"] = rng.choice(["north", "south"], len(lengths))
    futr = full.loc[steps >= 0, ["unique_id", "ds", "price", "day"]]
    return {"df": full[steps < 0].reset_index(drop=True), "static_df": static, "futr_df": futr.reset_index(drop=True)}


def recipes(losses):
    """Folder -> (the lengths of its series, its models, options of NeuralForecast). Models are (class, options)."""

    def distribution(name):
        return losses.DistributionLoss(name, level=[80], return_params=True, num_samples=4000)

    return {
        "direct": (
            [30, 5, 22, 30, 17, 30, 26],
            [
                ("NHITS", MLP | EXOG | CATEGORIES | {"scaler_type": "revin", "loss": losses.MQLoss(level=[80])}),
                ("NBEATS", MLP | {"scaler_type": "minmax1", "shared_weights": True, "n_blocks": [2, 1, 1]}),
                ("DLinear", {"moving_avg_window": 3, "scaler_type": "invariant", "loss": losses.HuberLoss()}),
                ("DLinear", {"moving_avg_window": 5, "scaler_type": "minmax", "loss": distribution("StudentT")}),
                ("LSTM", RNN | PLAIN_EXOG | {"input_size": -1, "exclude_insample_y": True}),
                ("PatchTST", {"hidden_size": 4, "n_heads": 2, "linear_hidden_size": 4, "patch_len": 4, "stride": 2}),
                ("TFT", PLAIN_EXOG | {"hidden_size": 4, "n_head": 2, "loss": distribution("Normal")}),
                ("VanillaTransformer", TRANSFORMER | FUTR | {"scaler_type": "standard", "loss": losses.MSE()}),
                ("FEDformer", TRANSFORMER | {"modes": 2, "MovingAvg_window": 3, "random_seed": 7}),
                (
                    "TimesNet",
                    TRANSFORMER
                    | {"top_k": 2, "num_kernels": 2, "valid_batch_size": 5, "inference_windows_batch_size": 3},
                ),
            ],
            {},
        ),
        "recurrent": (
            [30, 5, 22],
            [
                ("DeepAR", EXOG | CATEGORIES | {"lstm_hidden_size": 4, "loss": distribution("StudentT")}),
                ("GRU", RNN | PLAIN_EXOG | {"recurrent": True, "inference_input_size": 11}),
                ("LSTM", RNN | {"recurrent": True, "scaler_type": "revin", "loss": losses.MQLoss(level=[50])}),
            ],
            {"local_scaler_type": "standard", "local_static_scaler_type": "minmax"},
        ),
        "multivariate": (
            [30, 6, 30],
            [
                ("TSMixerx", EXOG | CATEGORIES | {"n_series": 3, "ff_dim": 4, "n_block": 1, "loss": losses.MQLoss()}),
                (
                    "iTransformer",
                    FUTR
                    | {"n_series": 3, "hidden_size": 4, "n_heads": 2, "d_ff": 4, "e_layers": 1}
                    | {"scaler_type": "robust", "loss": distribution("Normal")},
                ),
            ],
            {},
        ),
        "informer": (
            [40, 30, 6],
            [("Informer", TRANSFORMER | {"encoder_layers": 2, "n_head": 2, "factor": 1, "scaler_type": "standard"})],
            {},
        ),
        "small": ([20, 20], [("NHITS", MLP | PLAIN_EXOG | {"scaler_type": "robust"})], {}),
    }


@pytest.fixture(scope="session")
def nf():
    """neuralforecast, quietly: `fit(models, df, ...)` gives a fitted `NeuralForecast`, and `load` opens a folder."""
    import neuralforecast

    for name in ("pytorch_lightning", "lightning_fabric"):
        logging.getLogger(name).setLevel(logging.ERROR)
    quiet = {"logger": False, "enable_progress_bar": False, "enable_model_summary": False, "accelerator": "cpu"}
    shared = quiet | {"h": 3, "input_size": 8, "max_steps": 2, "learning_rate": 0.02, "windows_batch_size": 16}
    shared["start_padding_enabled"] = True

    def fit(models, df, static_df=None, freq="D", options=None, **fitting):
        with warnings.catch_warnings(action="ignore"):
            built = [getattr(neuralforecast.models, name)(**shared | own) for name, own in models]
            fitted = neuralforecast.NeuralForecast(built, freq=freq, **options or {})
            fitted.fit(df, static_df=static_df, **fitting)
        for model in fitted.models:  # A distribution keeps its last mean, whose graph `save` cannot copy.
            vars(model.loss).pop("distr_mean", None)
        return fitted

    def load(folder):
        with warnings.catch_warnings(action="ignore"):
            return neuralforecast.NeuralForecast.load(str(folder))

    def predict(folder, **arguments):
        with warnings.catch_warnings(action="ignore"):
            return load(folder).predict(**arguments)

    return types.SimpleNamespace(trained={}, fit=fit, load=load, predict=predict, losses=neuralforecast.losses.pytorch)


@pytest.fixture(scope="session")
def saved(nf, tmp_path_factory):
    """name -> (folder, frames), which tests must leave as they are. `nf.trained[folder]` is what was saved."""

    @functools.cache
    def train(name):
        lengths, models, options = recipes(nf.losses)[name]
        frames = shops(lengths)
        if not any("cat_exog_list" in own for _, own in models):
            frames["df"], frames["static_df"] = frames["df"].drop(columns="shop"), frames["static_df"].iloc[:, :2]
        folder = tmp_path_factory.mktemp(name) / "model"
        nf.trained[folder] = nf.fit(models, frames["df"], frames["static_df"], options=options)
        nf.trained[folder].save(str(folder))
        return folder, frames

    return train


@pytest.fixture(scope="session")
def make_shops():
    return shops


@pytest.fixture(scope="session")
def assert_same_forecasts():
    """Equal rows, columns and types, and values equal to float32 rounding. Sampled columns are left out."""

    def check(ours, theirs, sampled=()):
        assert list(ours) == list(theirs)
        assert list(ours.dtypes) == list(theirs.dtypes)
        pd.testing.assert_frame_equal(ours.iloc[:, :2], theirs.iloc[:, :2])
        for name in ours.columns[2:].difference(sampled):
            assert np.isfinite(theirs[name]).all(), name
            np.testing.assert_allclose(ours[name], theirs[name], 0, 2e-6 * theirs[name].abs().max(), err_msg=name)

    return check


@pytest.fixture
def project(tmp_path, monkeypatch, capsys):
    from tests.projects import Project

    return Project(tmp_path, monkeypatch, capsys)
