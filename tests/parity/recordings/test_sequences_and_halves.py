"""Recordings of sequences of calls and of half-precision runs, replayed with no reference."""

import jax
import jax.numpy as jnp
import pytest
import torch
from flax import nnx
from torch import nn

import parity
from parity.cases.profiles import PROFILES, Effort
from parity.checks.recording import record
from tests.twins import Flax, Torch, linear


def recorded(folder, **declared):
    port = parity.Port(port=lambda c, rngs: None, modes=["eval"], **declared)
    record(port, "mine", folder / "mine.safetensors", Effort(PROFILES["quick"]))

    def replay(build):
        files = [folder / "mine.safetensors"]
        return parity.check(parity.Replay("mine", port=lambda c, rngs: build(), files=files, modes=["eval"]))

    return replay


def test_a_sequence_of_calls(tmp_path):
    def decode(m, x, past=None):
        keys = m.fc(x) if past is None else torch.cat([past, m.fc(x)], 1)
        return keys.cumsum(1)[:, -1], keys

    def port(keeps):
        def call(m, x, past=None):
            keys = m.fc(x) if past is None else jnp.concatenate([past["keys"], m.fc(x)], 1)
            return keys.sum(1), {"keys": keys[:, -keeps:]}

        return lambda: Flax(call, fc=linear())

    replay = recorded(
        tmp_path,
        reference=lambda c: Torch(decode, fc=nn.Linear(4, 4)),
        inputs=lambda c: [(2, 3, 4)],
        then=lambda c: [parity.call(parity.floats(2, 1, 4), parity.returned(1))] * 2,
    )
    assert (report := replay(port(keeps=9))).ok, report
    assert "over 3 calls" in replay(port(keeps=3)).faults[0].seen


def scores(upcast=True, positions=jnp.float32):
    def call(m, x):
        x = m.fc(x) * (jnp.arange(x.shape[1]).astype(positions) % 2)[:, None].astype(x.dtype)
        return jax.nn.softmax(x.astype(jnp.float32) if upcast else x).astype(x.dtype)

    return lambda: Flax(call, fc=nnx.Linear(4, 4, param_dtype=jnp.bfloat16, rngs=nnx.Rngs(0)))


@pytest.fixture(scope="module")
def in_half(tmp_path_factory):
    def forward(m, x):
        return (m.fc(x) * (torch.arange(x.shape[1]) % 2)[:, None]).float().softmax(-1).to(x.dtype)

    folder = tmp_path_factory.mktemp("half")
    return recorded(
        folder, reference=lambda c: Torch(forward, fc=nn.Linear(4, 4)).bfloat16(), inputs=lambda c: [(2, 3, 4)]
    )


def test_a_right_port_passes_a_recording_in_half_precision(in_half):
    assert (report := in_half(scores())).ok, report
    assert list(report.worst) == ["float64", "bfloat16"]


def test_a_recording_shows_a_missing_upcast(in_half):
    (fault,) = in_half(scores(upcast=False)).faults
    assert "softmax" in fault.line
    assert "softmax" in fault.reference_line


def test_a_recording_goes_past_the_whole_numbers_of_its_type(in_half):
    assert "at a length of 600" in in_half(scores(positions=jnp.bfloat16)).faults[0].seen
