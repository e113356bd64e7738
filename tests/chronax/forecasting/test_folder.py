"""Damaged, foreign and oversized folders are refused with the cause."""

import json
import pickle
import shutil

import numpy as np
import pytest
import safetensors.numpy

import chronax

MODEL = "NHITS_0.safetensors"


@pytest.fixture
def folder(saved, tmp_path):
    return shutil.copytree(saved("small")[0], tmp_path / "copy")


def edit(path, header=None, **hyper_parameters):
    with safetensors.safe_open(path, "numpy") as file:
        metadata = file.metadata() | (header or {})
    metadata["hyper_parameters"] = json.dumps(json.loads(metadata["hyper_parameters"]) | hyper_parameters)
    path.write_bytes(safetensors.numpy.save(safetensors.numpy.load(path.read_bytes()), metadata))


def loss(name, **arguments):
    return {"__nf__": "loss", "cls": name, "args": arguments, "state": {"output_names": [""]}}


@pytest.mark.parametrize("name", [MODEL, "configuration.json", "configuration.safetensors", "dataset.safetensors"])
@pytest.mark.parametrize("keep", [0, 20, -3])
def test_a_truncated_file(name, keep, folder):
    (folder / name).write_bytes((folder / name).read_bytes()[:keep])
    with pytest.raises(ValueError, match=f"{name}: it is truncated or damaged"):
        chronax.load(folder)


def with_nan(tensor):
    return np.where(np.arange(tensor.size).reshape(tensor.shape) == 0, np.nan, tensor).astype(tensor.dtype)


@pytest.mark.parametrize(
    ("name", "key", "spoil", "message"),
    [
        (MODEL, "blocks.1.layers.0.bias", with_nan, r"weight module.blocks.1.layers.*bias is not finite"),
        (MODEL, "blocks.0.layers.0.weight", lambda x: x + np.inf, r"weight module.blocks.0.layers.* is not finite"),
        ("dataset.safetensors", "indptr", lambda x: x + 1, "its indptr does not divide its 40 rows into 2 series"),
        ("dataset.safetensors", "indptr", lambda x: x[[0, 2, 2]], "its indptr does not divide"),
        ("dataset.safetensors", "indptr", lambda x: x[[0, 2]], "its indptr does not divide"),
        ("dataset.safetensors", "temporal", lambda x: x[:-1], "its indptr does not divide its 39 rows"),
        ("dataset.safetensors", "temporal", with_nan, "'y' has NaN in rows that are available"),
        ("dataset.safetensors", "static", lambda x: x[:1], "static values of some series"),
    ],
)
def test_damaged_numbers(name, key, spoil, message, folder):
    with safetensors.safe_open(folder / name, "numpy") as file:
        header = file.metadata()
    tensors = safetensors.numpy.load_file(folder / name)
    (key,) = (each for each in tensors if each.endswith(key))
    (folder / name).write_bytes(safetensors.numpy.save(tensors | {key: spoil(tensors[key])}, header))
    with pytest.raises(ValueError, match=f"{name}: .*{message}"):
        chronax.load(folder)


def test_missing_files(folder):
    (folder / MODEL).unlink()
    with pytest.raises(FileNotFoundError, match=f"lacks {MODEL}"):
        chronax.load(folder)
    (folder / "configuration.json").unlink()
    with pytest.raises(ValueError, match=r"has no configuration\.json"):
        chronax.load(folder)
    with pytest.raises(FileNotFoundError, match="There is no folder"):
        chronax.load(folder / "absent")


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ('"nf_format": "2"', '"nf_format": "3"', "format version is '3', and chronax reads version '2'"),
        ('"freq": "D"', '"freq": "fortnight"', "cannot honour freq='fortnight'"),
        ('"_fitted": true', '"_fitted": false', "never fitted"),
        ('"_fitted": true', '"_fitted": true, "smoothing": 1', r"cannot honour \['smoothing'\]"),
        ('"local_scaler_type": null', '"local_scaler_type": "log"', "local_scaler_type must be one of.*'log'"),
        ('"h": 3', '"h": 300000000', "h=300000000, but a model in the folder has h=3"),
        ('"__nf__": "series"', '"__nf__": "novel"', "tagged 'novel'"),
    ],
)
def test_a_configuration_that_cannot_be_honoured(old, new, message, folder):
    path = folder / "configuration.json"
    path.write_text(path.read_text().replace(old, new))
    with pytest.raises(ValueError, match=f"configuration.json: .*{message}"):
        chronax.load(folder)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"header": {"nf_format": "3"}}, "format version is '3'"),
        ({"header": {"model_class": "Novel"}}, "its model, Novel, is not ported. chronax has .*NHITS"),
        ({"header": {"model_class": "NBEATS"}}, "cannot honour .*pooling_mode=.*futr_exog_list="),
        ({"novelty": 2}, "NHITS cannot honour novelty=2"),
        ({"limit_predict_batches": 2}, "cannot honour limit_predict_batches=2"),
        ({"scaler_type": "log"}, "scaler_type must be one of.*'log'"),
        ({"loss": loss("MyLoss")}, "cannot honour its loss, MyLoss"),
        ({"loss": loss("IQLoss", cos_embedding_dim=10**9)}, "cos_embedding_dim=1000000000 would allocate far more"),
        ({"loss": loss("MAE", smoothing=1)}, r"cannot honour \['smoothing'\] in its MAE"),
        ({"loss": loss("DistributionLoss", distribution="Cauchy")}, "DistributionLoss must be one of.*'Cauchy'"),
        ({"input_size": 10**9}, "input_size=1000000000 would allocate far more than the file holds"),
        ({"n_blocks": [10**9, 1, 1]}, r"n_blocks=\[1000000000, 1, 1\] would allocate far more"),
        ({"mlp_units": [[10**6, 10**6]]}, "mlp_units=.* would allocate far more"),
        ({"mlp_units": [[9000, 9000]]}, r"(?s)layers\.0.*9000"),
    ],
)
def test_a_model_that_cannot_be_honoured(changes, message, folder):
    edit(folder / MODEL, **changes)
    with pytest.raises(ValueError, match=f"{MODEL}: ") as error:
        chronax.load(folder)
    error.match(message)


def test_curves_that_the_file_cannot_hold(saved, tmp_path):
    folder = shutil.copytree(saved("direct")[0], tmp_path / "copy")
    edit(folder / "NBEATS_0.safetensors", n_harmonics=9000)
    with pytest.raises(ValueError, match="n_harmonics=9000 would allocate far more"):
        chronax.load(folder)


def test_a_pickle_is_never_opened(tmp_path):
    class Trap:
        def __reduce__(self):
            return open, (tmp_path / "ran", "w")

    for name in ("NHITS_0.ckpt", "configuration.pkl"):
        (tmp_path / name).write_bytes(pickle.dumps(Trap()))
    for path in (tmp_path, tmp_path / "NHITS_0.ckpt"):
        with pytest.raises(ValueError, match=r"python -m neuralforecast\.migrate"):
            chronax.load(path)
    assert not (tmp_path / "ran").exists()
