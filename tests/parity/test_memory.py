"""A check that would not fit in the memory does not start, and large weights are shared without harm."""

import jax.numpy as jnp
import pytest
import torch
from flax import nnx
from torch import nn

import parity
from parity.core import memory
from parity.core.report import Status
from tests.parity.kinds import QUICK
from tests.twins import Flax, Torch, linear, normal

PARAMETERS = 20


@pytest.mark.parametrize(
    ("bytes_a_parameter", "gradients", "says"),
    [
        (52, True, "PARITY"),
        (51, True, "With gradients=False it needs"),
        (22, False, "PARITY"),
        (21, False, "A model of 8 parameters would fit, or 19 with gradients=False"),
    ],
)
def test_a_check_that_would_not_fit_says_what_would(monkeypatch, bytes_a_parameter, gradients, says):
    monkeypatch.setattr(memory, "available", lambda: bytes_a_parameter * PARAMETERS)
    report = parity.compare(nn.Linear(4, 4), linear(), normal(3, 4), gradients=gradients, **QUICK)
    assert report.status is (Status.PARITY if says == "PARITY" else Status.UNCHECKED)
    assert says in str(report)


@pytest.mark.parametrize(("free", "says"), [(5.7e9, ""), (5.6e9, "it needs 2.7 GB"), (1.02e9, "of 10,000,000 param")])
def test_a_large_model_needs_room_for_its_compiled_programs_too(monkeypatch, free, says):
    monkeypatch.setattr(memory, "available", lambda: free)
    advice = memory.too_large(10**8, gradients=True)
    assert says in advice if says else advice is None


def test_a_declaration_that_would_not_fit(monkeypatch):
    monkeypatch.setattr(memory, "available", lambda: 0)
    port = parity.Port(reference=lambda c: nn.Linear(4, 4), port=lambda c, rngs: linear(), inputs=lambda c: [(3, 4)])
    assert "A check of 20 parameters needs" in parity.check(port).unchecked[0]


@pytest.mark.parametrize("decay", [0.5, 1])
def test_a_large_parameter_that_a_call_overwrites(decay):
    """It is compared as state, each case starts from the stored values, and the caller's own stay."""

    def forward(m, x):
        m.table.data.mul_(0.5)
        return x @ m.table

    def call(m, x):
        m.table[...] *= decay
        return x @ m.table[...] * (0.5 / decay)

    reference = Torch(forward, table=nn.Parameter(torch.randn(4, 5000)))
    before = reference.table.clone()
    port = Flax(call, table=nnx.Param(jnp.zeros((4, 5000))))
    report = parity.compare(reference, port, normal(3, 4), weights="trained", gradients=False, modes=["eval"])
    assert report.ok == (decay == 0.5), report
    assert torch.equal(reference.table, before)
