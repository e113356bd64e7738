"""The torch Informer's state dicts are upstream's."""

import json
from pathlib import Path

import pytest
from safetensors import safe_open

import parity.suites
from chronax_reference import informer
from chronax_reference.neuralforecast import build

RECORDINGS = sorted(Path(parity.suites.__file__).with_name("recordings").glob("*.safetensors"))


def test_state_dicts_load_strictly_to_and_from_neuralforecast():
    pytest.importorskip("neuralforecast")
    options = {"h": 2, "input_size": 8, "futr_exog_size": 2, "hidden_size": 6, "encoder_layers": 3, "decoder_layers": 2}
    ours, theirs = informer.Informer(**options), build("Informer", **options)
    assert not any(ours.load_state_dict(theirs.state_dict(), strict=True))
    assert not any(theirs.load_state_dict(ours.state_dict(), strict=True))


@pytest.mark.parametrize("path", RECORDINGS, ids=lambda path: path.stem)
def test_keys_and_shapes_are_those_recorded(path):
    with safe_open(path, "np") as file:
        model = informer.from_upstream(file.metadata()["port"], json.loads(file.metadata()["config"]))
        keys = file.keys()
        recorded = {key.removeprefix("state/"): file.get_tensor(key).shape for key in keys if key.startswith("state/")}
    left_out = {f"{side}_embedding.position_embedding.pe": (1, 5000, 8) for side in ("enc", "dec")}
    assert {key: tuple(value.shape) for key, value in model.state_dict().items()} == recorded | left_out
