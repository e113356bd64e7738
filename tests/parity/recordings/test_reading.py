"""A file of either format replays as it is, and is refused once anything in it is lost or changed."""

import dataclasses
import json
from pathlib import Path

import numpy as np
import pytest
import safetensors
import safetensors.numpy

from parity.backends.recorded import reading
from parity.backends.recorded.container import Tensors
from parity.checks.replay import replay
from parity.core.report import Status
from parity.suites import test_informer_recordings as suite
from tests.parity.recordings import frozen

OLD = Path(__file__).parents[3] / "parity/suites/recordings/tslib-toy.safetensors"
NEW = Path(__file__).with_name("format2.safetensors")


def port_for(file):
    return suite.reference_tslib if file == OLD else frozen.frozen


def contents(file):
    with safetensors.safe_open(file, "np") as opened:
        return opened.metadata(), safetensors.numpy.load_file(file)


@pytest.fixture
def refusal(tmp_path):
    def refuse(file, metadata, tensors):
        safetensors.numpy.save_file(tensors, tmp_path / "spoilt", metadata)
        report = replay(port_for(file), [tmp_path / "spoilt"])
        assert report.status is Status.UNCHECKED, report
        return report.unchecked[0]

    return refuse


def test_the_committed_file_replays_and_can_fail():
    report = replay(frozen.frozen, [NEW])
    assert (report.ok, report.judged, set(report.worst)) == (True, 2, {"float64", "float32"})

    def wrong(config, rngs):
        (module := frozen.network(config)).norm.eps = 1e-6
        return module

    assert replay(dataclasses.replace(frozen.frozen, port=wrong), [NEW]).first_divergence == "norm"


@pytest.mark.parametrize("file", [OLD, NEW])
@pytest.mark.parametrize("kept", [0, 4, 1000, -1])
def test_a_truncated_file(file, kept, tmp_path):
    (tmp_path / "cut").write_bytes(file.read_bytes()[:kept])
    report = replay(port_for(file), [tmp_path / "cut"])
    assert (report.status, "is not a readable recording" in report.unchecked[0]) == (Status.UNCHECKED, True)


def test_every_tensor_of_format_2_is_guarded(refusal):
    metadata, tensors = contents(NEW)
    for name, value in tensors.items():
        assert f"it lacks '{name}'" in refusal(NEW, metadata, {k: v for k, v in tensors.items() if k != name})
        for other in (value[None], np.asarray(value + 1)):
            assert "is damaged" in refusal(NEW, metadata, tensors | {name: other})


@pytest.mark.parametrize(
    ("name", "lost", "misshapen"),
    [
        ("train/grad/decoder.norm.bias", "lacks the gradient of decoder.norm.bias", "has shape (1, 8)"),
        ("state/decoder.norm.bias", "decoder.norm.bias", "has shape (8,)"),
        ("train/cotangent", "lacks 'train/cotangent'", "cotangents do not have the shapes"),
        ("train/state/encoder.conv_layers.0.norm.running_var", "lacks 'train/state/", "has shape (1, 8)"),
        ("eval/draw/2", "lacks 'eval/draw/2'", "differ in shape"),
        ("eval/output", "lacks 'eval/output'", "differ in shape"),
    ],
)
def test_damage_to_format_1(refusal, name, lost, misshapen):
    metadata, tensors = contents(OLD)
    assert misshapen in refusal(OLD, metadata, tensors | {name: tensors[name][None]})
    del tensors[name]
    assert lost in refusal(OLD, metadata, tensors)


@pytest.mark.parametrize(
    ("file", "changes", "said"),
    [
        (OLD, {"config": "{"}, "its JSON is invalid"),
        (OLD, {"config": "[]"}, "is damaged"),
        (OLD, {"config": "{}"}, "The port cannot be built from the config"),
        (OLD, {"port": "tfb"}, "a recording of 'tfb', not of 'tslib'"),
        (NEW, {"manifest": "{"}, "its JSON is invalid"),
        (NEW, {"manifest": "[" * 100_000}, "is damaged"),
        (NEW, {"manifest": '{"parts": [], "deviations": [], "finding": null}'}, "it holds no config"),
        (NEW, {"port": "other"}, "do not match its checksum"),
        (NEW, {"format": "4"}, "has format '4'"),
    ],
)
def test_bad_metadata(refusal, file, changes, said):
    metadata, tensors = contents(file)
    assert said in refusal(file, metadata | changes, tensors)


@pytest.mark.parametrize("option", ["d_model", "e_layers"])
def test_absurd_sizes_in_format_1(refusal, option):
    metadata, tensors = contents(OLD)
    config = json.dumps(json.loads(metadata["config"]) | {option: 50_000})
    assert f"config['{option}'] may be at most" in refusal(OLD, metadata | {"config": config}, tensors)


@pytest.mark.parametrize(
    ("before", "after", "said"),
    [
        ('["layers",1]', '["layers",129]', "config['layers'] may be at most 128"),
        ("[2,3]", "[2,3000000000]", "config['sizes'][1] may be at most"),
        ('["k",2]', '["k",{"name":"this.s"}]', "they hold 0 called 'this.s'"),
        ('["gradient","fc.bias"', '["state","fc.bias"', "it lacks the gradient of fc.bias"),
    ],
)
def test_a_right_checksum_does_not_excuse_a_bad_manifest(refusal, before, after, said):
    metadata, tensors = contents(NEW)
    metadata["manifest"] = metadata["manifest"].replace(before, after, 1)
    assert said in refusal(NEW, metadata | {"sha256": Tensors(tensors).checksum(metadata)}, tensors)


def test_a_file_too_large_for_the_memory_is_refused(monkeypatch):
    monkeypatch.setattr(reading, "available", lambda: NEW.stat().st_size)
    report = replay(frozen.frozen, NEW)
    assert report.status is Status.UNCHECKED
    assert "format2.safetensors is too large for the memory" in str(report)


def test_running_out_of_memory_while_reading_is_a_refusal(monkeypatch):
    monkeypatch.setattr(reading, "Tensors", lambda arrays: bytearray(2**60))
    assert "is too large for the memory" in str(replay(frozen.frozen, NEW))
