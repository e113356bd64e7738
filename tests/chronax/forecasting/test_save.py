"""The way back to neuralforecast."""

import os
import pathlib
import runpy
import shutil
import stat

import jax
import numpy as np
import pandas as pd
import pytest
import torch
from flax import nnx
from safetensors.numpy import load_file

import chronax
from chronax.forecasting import losses
from chronax.forecasting.weights import digest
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
    deviating = ["DeepAR-df", "DeepAR-scale", "LSTM-median", "LSTM-lo-50", "LSTM-hi-50"]
    assert_same_forecasts(loaded.predict(**frames), nf.predict(tmp_path, **frames), sampled + deviating)


@pytest.mark.parametrize(("name", "key"), [("small", "NHITS"), ("recurrent", "DeepAR"), ("multivariate", "TSMixerx")])
def test_the_training_loss_is_neuralforecasts(name, key, saved, nf, make_shops):
    folder, _ = saved(name)
    loaded, upstream = chronax.load(folder), nf.load(folder)
    model, theirs = loaded.models[key], next(each for each in upstream.models if repr(each) == key).eval()
    frames = make_shops([14] * 3, seed=2)
    windows = loaded.windows(frames["df"], frames["static_df"], model=key)
    columns, static = windows.panel.columns, windows.panel.static
    batch = {
        "temporal": torch.tensor(np.stack([column.reshape(3, -1) for column in columns.values()], 1)),
        "temporal_cols": pd.Index(list(columns)),
        "static": torch.tensor(np.stack(list(static.values()), 1)),
        "static_cols": pd.Index(list(static)),
    }
    theirs.windows_batch_size, theirs.log = None, lambda *args, **kwargs: None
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
    with pytest.raises(FileExistsError, match=r"holds \['notes.txt'\], which are not part of a saved model"):
        loaded.save(target, overwrite=True)
    assert list(target.parent.iterdir()) == [target]


def weights_of(forecaster):
    return [digest(model) for model in forecaster.models.values()]


def test_a_save_that_stops_anywhere_leaves_a_whole_model(saved, tmp_path, monkeypatch):
    """Before each step that changes the folder, a copy is taken, as a killed process would leave it; or it fails."""
    loaded, target = chronax.load(saved("small")[0]), tmp_path / "model"
    loaded.save(target)
    first, old, copies, failing = contents(target), weights_of(loaded), [], []
    shake(loaded.models["NHITS"])

    def watched(real):
        def step(*arguments):
            if not failing:
                copies.append(shutil.copytree(target, tmp_path / str(len(copies))))
            elif failing.pop() == "fail":
                raise OSError("disk full")
            return real(*arguments)

        return step

    with monkeypatch.context() as patch:
        for owner, name in ((pathlib.Path, "rename"), (pathlib.Path, "unlink"), (os, "fsync")):
            patch.setattr(owner, name, watched(getattr(owner, name)))
        loaded.save(target, overwrite=True)
        last = contents(target)
        assert len(copies) > 15
        for step in range(len(copies) - 1):
            for name, content in first.items():
                (target / name).write_bytes(content)
            failing[:] = ["pass"] * 99 + ["fail"] + ["pass"] * step
            with pytest.raises(OSError, match="disk full"):
                loaded.save(target, overwrite=True)
            assert contents(target) == first
    for copy in copies:
        assert weights_of(chronax.load(copy)) == old
        visible = {path.name: path.read_bytes() for path in copy.iterdir() if path.is_file()}
        assert visible in (first, last) or "configuration.json" not in visible  # so neuralforecast reads no mixture
        loaded.save(copy, overwrite=True)
        assert (set(contents(copy)), weights_of(chronax.load(copy))) == (set(last), weights_of(loaded))


def test_a_folder_is_never_replaced(saved, tmp_path, monkeypatch):
    """So it keeps its mode, can be the working folder, and can be a mount, which cannot be renamed or left."""
    loaded, target = chronax.load(saved("small")[0]), tmp_path / "model"
    loaded.save(target)
    (target / "lost+found").mkdir()
    for path in target.glob("*.*"):
        path.chmod(0o600)
    target.chmod(0o700)
    before, outside, rename = target.stat(), tmp_path.stat().st_mtime_ns, pathlib.Path.rename

    def within_the_mount(source, destination):
        assert all(target in pathlib.Path(path).resolve().parents for path in (source, destination))
        return rename(source, destination)

    monkeypatch.setattr(pathlib.Path, "rename", within_the_mount)
    monkeypatch.chdir(target)
    shake(loaded.models["NHITS"])
    loaded.save(".", overwrite=True)
    assert weights_of(chronax.load(".")) == weights_of(loaded)
    assert (target.stat().st_ino, target.stat().st_mode) == (before.st_ino, before.st_mode)
    assert {stat.S_IMODE(path.stat().st_mode) for path in target.glob("*.*")} == {0o600}
    assert tmp_path.stat().st_mtime_ns == outside


def test_models_that_were_not_built_are_kept(saved, tmp_path):
    folder, frames = saved("direct")
    loaded = chronax.load(folder, models=["DLinear1"])
    assert list(loaded.predict(frames["df"][["unique_id", "ds", "y"]]))[2:4] == ["DLinear1", "DLinear1-median"]
    shake(loaded.models["DLinear1"])
    loaded.save(tmp_path)
    before, after = ({path.name: load_file(path) for path in each.glob("*_*")} for each in (folder, tmp_path))
    same = [name for name, old in before.items() if all(np.array_equal(x, after[name][k]) for k, x in old.items())]
    assert set(before) - set(same) == {"DLinear_1.safetensors"}
    for names in (["Other"], [], "NHITS"):
        with pytest.raises(ValueError, match=r"models must be a list of names from \['DLinear', 'DLinear1'"):
            chronax.load(folder, models=names)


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
