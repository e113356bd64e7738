"""Checkpoints made from the recordings of the upstream Informers."""

import json
import pathlib

import numpy as np
import pytest
import safetensors
import torch
from flax import nnx

import chronax
import parity.suites
from chronax.forecasting.weights import architecture
from chronax.models.informer import from_upstream

RECORDINGS = pathlib.Path(parity.suites.__file__).parent / "recordings"
HIDDEN = ("n_heads", "factor", "activation", "pred_len", "attn", "mix", "task_name")


def checkpoint(name, path, prefix=""):
    """Writes the recording's state, and returns its upstream, its config and its tensors."""
    with safetensors.safe_open(RECORDINGS / f"{name}.safetensors", "pt") as file:
        tensors, metadata = {key: file.get_tensor(key) for key in file.offset_keys()}, file.metadata()
    state = {prefix + key.removeprefix("state/"): value for key, value in tensors.items() if key.startswith("state/")}
    torch.save(state | {f"{prefix}enc_embedding.position_embedding.pe": torch.zeros(1, 50, 8)}, path)
    return metadata["port"], json.loads(metadata["config"]), tensors


def hidden(config):
    return {name: config[name] for name in HIDDEN if name in config}


@pytest.mark.parametrize("name", sorted(path.stem for path in RECORDINGS.glob("*.safetensors")))
def test_the_tensors_reveal_the_other_options(name, tmp_path):
    upstream, config, _ = checkpoint(name, tmp_path / "checkpoint.pth")
    loaded = chronax.load_informer(tmp_path / "checkpoint.pth", upstream, **hidden(config))
    assert architecture(loaded) == architecture(
        nnx.eval_shape(lambda: from_upstream(upstream, config, rngs=nnx.Rngs(0)))
    )


def test_a_data_parallel_checkpoint_gives_the_recorded_forecast(tmp_path):
    path = tmp_path / "checkpoint.pth"
    upstream, config, tensors = checkpoint("informer2020-learned-embed-full-attention", path, "module.")
    model = chronax.load_informer(path, upstream, **config)
    inputs = [tensors[f"input/{name}"].float().numpy() for name in ("x_enc", "x_mark_enc", "x_dec", "x_mark_dec")]
    np.testing.assert_allclose(nnx.jit(type(model).__call__)(model, *inputs), tensors["eval/output"], 0, 1e-5)


def test_options_are_asked_for_and_checked(tmp_path):
    path = tmp_path / "checkpoint.pth"
    upstream, config, _ = checkpoint("informer2020-toy", path)
    with pytest.raises(ValueError, match="does not say what pred_len, factor, activation, attn, mix were"):
        chronax.load_informer(path, upstream, n_heads=4)
    with pytest.raises(ValueError, match="e_layers=1000000000 would allocate far more"):
        chronax.load_informer(path, upstream, **config | {"e_layers": 10**9})
    with pytest.raises(ValueError, match=r"tokenConv\.bias"):
        chronax.load_informer(path, "tslib", **hidden(config), task_name="long_term_forecast")
    with pytest.raises(ValueError, match=r"use chronax\.load_informer"):
        chronax.load(path)
    path.write_bytes(path.read_bytes()[:-200])
    with pytest.raises(ValueError, match="truncated or damaged"):
        chronax.load_informer(path, upstream, **config)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (torch.nn.Identity(), "never unpickled"),
        ({"epoch": 3, "model": {}}, r"must hold a state dict.*\['epoch', 'model'\]"),
        ({"weight": torch.ones(2)}, "not an Informer's state dict"),
        ({"weight": torch.ones(1).expand(10**6, 10**6)}, "would allocate far more than the file holds"),
    ],
    ids=["module", "wrapped", "other model", "view"],
)
def test_other_files_are_refused(content, message, tmp_path):
    torch.save(content, tmp_path / "checkpoint.pth")
    with pytest.raises(ValueError, match=message):
        chronax.load_informer(tmp_path / "checkpoint.pth", "tslib")
