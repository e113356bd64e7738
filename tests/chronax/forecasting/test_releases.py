"""Folders from older releases: a fitted model is given an old release's traits, pickled as then, and migrated."""

import pickle
import re
import shlex
import warnings

import numpy as np
import pytest
import torch

import chronax
from chronax.forecasting import losses

TRANSFORMER = [("VanillaTransformer", {"hidden_size": 4, "n_head": 2, "conv_hidden_size": 4, "encoder_layers": 1})]
LINEAR = {"moving_avg_window": 3}
CONFIGURATION = """
    h freq _fitted local_scaler_type local_static_scaler_type scalers_ static_scalers_ id_col time_col target_col uids
    last_dates ds
"""


def migrated(fitted, folder, *, before_3=False):
    """Follows the steps that `chronax.load` gives for a pickled folder."""
    from neuralforecast import migrate

    (model,), folder = fitted.models, folder / "old model"
    loss = model.hparams["loss"]
    del loss._nf_init_kwargs
    if before_3:
        loss.horizon_weight = torch.ones(fitted.h)
    folder.mkdir()
    name = type(model).__name__
    torch.save({"hyper_parameters": dict(model.hparams), "state_dict": model.state_dict()}, folder / f"{name}_0.ckpt")
    pickled = {"configuration": {key: getattr(fitted, key) for key in CONFIGURATION.split()}}
    for stem, content in (pickled | {"dataset": fitted.dataset, "alias_to_model": {name: name.lower()}}).items():
        (folder / f"{stem}.pkl").write_bytes(pickle.dumps(content))
    with pytest.raises(ValueError, match="was saved with pickle") as error:
        chronax.load(folder / f"{name}_0.ckpt")
    with warnings.catch_warnings(action="ignore"):
        assert migrate.main(shlex.split(re.search(r"-m neuralforecast.migrate (.*)", str(error.value))[1])) == 0
    return re.search(r"chronax.load\('(.*)', release=", str(error.value))[1]


def test_a_decoder_that_was_causal(nf, counts, tmp_path, assert_same_forecasts):
    fitted = nf.fit([(name, options | {"loss": nf.losses.MAE()}) for name, options in TRANSFORMER], counts)
    today = fitted.predict(counts)
    fitted.models[0].decoder.layers[0].self_attention.inner_attention.output_attention = True  # the path of 3.0.0
    then, folder = fitted.predict(counts), migrated(fitted, tmp_path, before_3=True)
    assert not np.allclose(then["VanillaTransformer"], today["VanillaTransformer"], 1e-4)
    with pytest.warns(UserWarning, match="migrated from an older release.*its decoder was causal"):
        assert_same_forecasts(chronax.load(folder).predict(counts), then)
    with warnings.catch_warnings(action="error"):
        for release, expected in (("2", then), ("3.0.0", then), ("3.0.1", today), ("3.3", today)):
            chronax.load(folder, release=release).save(tmp_path / release)
            assert_same_forecasts(chronax.load(tmp_path / release).predict(counts), expected)
    assert_same_forecasts(nf.predict(tmp_path / "2", df=counts), today)
    with pytest.raises(ValueError, match=r"it matters which: before neuralforecast 3\.0\.1"):
        chronax.load(folder, release="3.0")
    with pytest.raises(ValueError, match="release must be a version"):
        chronax.load(folder, release="latest")


def test_a_local_scaler_that_kept_its_statistics(nf, counts, tmp_path, assert_same_forecasts):
    fitted = nf.fit(
        [("DLinear", LINEAR | {"loss": nf.losses.MQLoss()})], counts, options={"local_scaler_type": "robust"}
    )
    df = counts.assign(y=3 * counts["y"] + 40)
    today = fitted.predict(df)
    fitted._scalers_fit_transform = fitted._scalers_transform  # what predict called before 3.1.6
    then, folder = fitted.predict(df), migrated(fitted, tmp_path)
    with pytest.raises(
        ValueError, match=r"local scaler was trained by an older release.*before neuralforecast 3\.1\.6"
    ):
        chronax.load(folder)
    assert not np.allclose(then["DLinear-median"], today["DLinear-median"], 1e-2)
    assert_same_forecasts(chronax.load(folder, release="3.1.6").predict(df), today)
    old = chronax.load(folder, release="3.1.5")
    assert_same_forecasts(old.predict(df), then)
    assert_same_forecasts(old.predict(df[30:]), then[3:].reset_index(drop=True))
    with pytest.raises(ValueError, match="statistics of its fit, and series 'new' was not in it"):
        old.predict(df.replace({"b": "new"}))


@pytest.mark.parametrize(
    ("options", "is_told"),
    [({}, False), ({"val_monitor": "train_loss"}, True), ({"loss": "MQLoss"}, True), ({"loss": "MSE"}, False)],
)
def test_a_folder_that_may_be_old_says_so(options, is_told, nf, train, counts, recwarn):
    loss = getattr(nf.losses, options.get("loss", "MAE"))()
    folder, _ = train([("DLinear", LINEAR | options | {"loss": loss})], counts, options={"local_scaler_type": "minmax"})
    chronax.load(folder)
    assert any("does not say which release" in str(each.message) for each in recwarn) != is_told


@pytest.mark.parametrize(
    ("name", "release", "trait", "value"),
    [
        ("NegativeBinomial", "3.0.0", "by_shift", True),
        ("NegativeBinomial", "3.0.1", "by_shift", False),
        ("ISQF", "2.0.1", "form", "absolute"),
        ("ISQF", "3.0.2", "form", "positive"),
        ("ISQF", "3.1.0", "form", "softplus"),
    ],
)
def test_losses_that_changed(name, release, trait, value, nf, train, counts):
    folder, _ = train([("DLinear", LINEAR | {"loss": nf.losses.DistributionLoss(name)})], counts)
    loss = chronax.load(folder, release=release).models["DLinear"].loss
    assert (type(loss), getattr(loss, trait)) == (getattr(losses, name), value)


def test_a_recurrent_model_that_forecast_the_last_observation(train, counts):
    """So that release's forecast is today's, of a series without its last row, from the second step on."""
    options = {"encoder_hidden_size": 4, "recurrent": True, "scaler_type": "identity", "input_size": 4}
    folder, fitted = train([("GRU", options)], df := counts.assign(y=np.sin(counts["y"])))
    fitted.models[0].inference_input_size -= 1
    expected = fitted.predict(df[df["ds"] < "2024-03-01"], h=4).query("ds > '2024-03-01'")
    then, today = (chronax.load(folder, release=release).predict(df)["GRU"] for release in ("3.0.0", "3.0.1"))
    np.testing.assert_allclose(then, expected["GRU"], 0, 1e-6)
    assert not np.allclose(today, then, 0, 1e-4)


def test_what_cannot_be_computed_again_is_refused(saved):
    with pytest.raises(ValueError, match=r"DeepAR_0.safetensors cannot be run: before neuralforecast 3\.0\.0"):
        chronax.load(saved("recurrent")[0], release="2.0.1")
