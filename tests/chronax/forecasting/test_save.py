"""The way back to neuralforecast."""

import pathlib
import runpy

import jax
import numpy as np
import pandas as pd
import pytest
import torch
from flax import nnx

import chronax
from chronax.forecasting import losses
from chronax.models import Informer

pytestmark = pytest.mark.filterwarnings("ignore:DeepAR_0.safetensors is a DeepAR")


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


def shake(model):
    rng = np.random.default_rng(0)
    weights = nnx.state(model, nnx.Param)
    nnx.update(model, jax.tree.map(lambda w: np.float32(w + 0.05 * rng.normal(size=w.shape)), weights))


def test_the_fine_tuning_example(tmp_path):
    example = runpy.run_path(str(pathlib.Path(__file__).parents[3] / "examples" / "fine_tune.py"))
    before, after, difference = example["main"](tmp_path)
    assert after < 0.8 * before
    assert difference < 1e-3


@pytest.mark.parametrize("name", ["direct", "recurrent", "multivariate", "informer"])
def test_changed_weights_come_back_as_they_were_saved(name, saved, tmp_path):
    loaded = chronax.load(saved(name)[0])
    for model in loaded.models.values():
        shake(model)
    loaded.save(tmp_path)
    before, after = contents(saved(name)[0]), contents(tmp_path)
    assert {file for file in before if before[file] != after[file]} == {file for file in after if "_" in file}
    for key, model in chronax.load(tmp_path).models.items():
        weights = [jax.tree.leaves(nnx.state(each, nnx.Param)) for each in (model, loaded.models[key])]
        for read, written in zip(*weights, strict=True):  # torch holds some as the sum of two
            np.testing.assert_allclose(read, written, 0, 3e-7)


def test_neuralforecast_forecasts_the_same_from_changed_weights(saved, nf, tmp_path, assert_same_forecasts):
    folder, frames = saved("recurrent")
    loaded = chronax.load(folder)
    for model in loaded.models.values():
        shake(model)
        model.train()
    loaded.save(tmp_path)
    sampled = ["DeepAR-median", "DeepAR-lo-80", "DeepAR-hi-80"]
    assert_same_forecasts(loaded.predict(**frames), nf.predict(tmp_path, **frames), sampled)


@pytest.mark.parametrize(("name", "key"), [("small", "NHITS"), ("recurrent", "DeepAR"), ("multivariate", "TSMixerx")])
def test_the_training_loss_is_neuralforecasts(name, key, saved, nf, make_shops):
    folder, _ = saved(name)
    loaded, upstream = chronax.load(folder), nf.load(folder)
    model, theirs = loaded.models[key], next(each for each in upstream.models if repr(each) == key).eval()
    frames = make_shops([model.settings.history + 3] * 3, seed=2)
    windows = loaded.windows(frames["df"], frames["static_df"], model=key)
    columns, static = windows.panel.columns, windows.panel.static
    batch = {
        "temporal": torch.tensor(np.stack([column.reshape(3, -1) for column in columns.values()], 1)),
        "temporal_cols": pd.Index(list(columns)),
        "static": torch.tensor(np.stack(list(static.values()), 1)),
        "static_cols": pd.Index(list(static)),
    }
    theirs.input_size, theirs.h_train, theirs.windows_batch_size = model.settings.history, 3, None
    theirs.padder_train, theirs.log = torch.nn.Identity(), lambda *args, **kwargs: None
    expected = theirs.training_step(batch | {"y_idx": list(columns).index("y")}, 0).item()
    assert nnx.jit(type(model).training_loss)(model, windows[:]) == pytest.approx(expected, rel=1e-5)


def test_nothing_is_overwritten_unless_asked(saved, tmp_path):
    loaded, target = chronax.load(saved("small")[0]), tmp_path / "deep" / "model"
    loaded.save(target)
    first = contents(target)
    shake(loaded.models["NHITS"])
    with pytest.raises(FileExistsError, match="Pass overwrite=True"):
        loaded.save(target)
    assert contents(target) == first
    loaded.save(target, overwrite=True)
    assert contents(target) != first
    (target / "notes.txt").write_text("mine")
    with pytest.raises(FileExistsError, match=r"would delete \['notes.txt'\]"):
        loaded.save(target, overwrite=True)
    assert list(target.parent.iterdir()) == [target]


@pytest.mark.parametrize("step", ["write_bytes", "rename"])
def test_a_failed_save_leaves_the_old_model(step, saved, tmp_path, monkeypatch):
    loaded, target = chronax.load(saved("small")[0]), tmp_path / "model"
    loaded.save(target)
    first, calls, real = contents(target), [], getattr(pathlib.Path, step)

    def fail_second(*arguments):
        calls.append(arguments)
        if len(calls) == 2:
            raise OSError("disk full")
        return real(*arguments)

    shake(loaded.models["NHITS"])
    monkeypatch.setattr(pathlib.Path, step, fail_second)
    with pytest.raises(OSError, match="disk full"):
        loaded.save(target, overwrite=True)
    assert contents(target) == first
    assert list(tmp_path.iterdir()) == [target]


def test_what_neuralforecast_would_misread_is_refused(saved, tmp_path):
    loaded = chronax.load(saved("informer")[0])
    model = loaded.models["Informer"]
    options = {"hidden_size": 8, "conv_hidden_size": 4, "n_head": 2, "factor": 1, "dialect": "neuralforecast"}

    def replace(**changes):
        built = nnx.eval_shape(lambda: Informer(3, 8, **options | changes, rngs=nnx.Rngs(0)))
        model.module = nnx.merge(nnx.graphdef(built), nnx.state(model.module))

    for change in ({"dialect": "default"}, {"n_head": 4}, {"activation": "relu"}):
        replace(**change)
        with pytest.raises(ValueError, match=r"would forecast otherwise.*'neuralforecast' dialect"):
            loaded.save(tmp_path / "model")
    replace(dropout=0.3)
    model.loss = losses.Normal()
    with pytest.raises(ValueError, match="the reading of outputs"):
        loaded.save(tmp_path / "model")
    model.loss = losses.MSE()
    loaded.save(tmp_path / "model")
    model.module.decoder.norm.bias[...] *= np.nan
    with pytest.raises(ValueError, match=r"decoder\.norm\.bias holds NaN"):
        loaded.save(tmp_path / "diverged")
