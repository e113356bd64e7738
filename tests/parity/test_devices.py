"""References and ports that live on a GPU. Where there is none, the same tests run on the CPU."""

import jax
import jax.numpy as jnp
import pytest
import torch
from torch import nn

import parity
from tests.parity.kinds import EVAL, QUICK
from tests.twins import Flax, Torch, linear, normal

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
X = torch.tensor(normal(8, 64), device=DEVICE)


@pytest.mark.parametrize("factor", [1, 1 + 1e-9])
def test_a_reference_on_the_device_is_judged_and_stays_there(factor):
    reference = Torch(lambda m, x: m.fc(x) + m.shift, fc=nn.Linear(64, 64), shift=torch.ones(64)).to(DEVICE)
    before = reference.fc.weight.clone()
    port = Flax(lambda m, x: m.fc(x) * factor + 1, fc=linear(64, 64))
    report = parity.compare(reference, port, X, ignore=["shift"], **EVAL)
    assert report.ok == (factor == 1), report
    assert torch.equal(reference.fc.weight, before)


def test_code_that_names_the_gpu_runs_on_the_cpu():
    outside = torch.full((64,), 2.0, device=DEVICE)

    def forward(m, x):
        return x.cuda() * outside + torch.ones(64).to("cuda:0") + torch.ones(64).to(torch.device("cuda"))

    report = parity.compare(Torch(forward), Flax(lambda m, x: 2 * x + 2), X, **QUICK)
    assert report.ok, report


def test_autocast_for_the_device_starts_the_half_precision_verdict():
    def forward(m, x):
        with torch.autocast(DEVICE, torch.float16):
            return m.fc(x)

    reference = Torch(forward, fc=nn.Linear(64, 64)).to(DEVICE)
    report = parity.compare(reference, Flax(lambda m, x: m.fc(x), fc=linear(64, 64, dtype=jnp.float16)), X, **QUICK)
    assert report.ok, report
    assert report.worst["float16"] > 1e-5


@pytest.mark.parametrize("precision", [None, "highest"])
def test_the_report_says_if_the_ports_default_precision_is_less(precision):
    report = parity.compare(nn.Linear(64, 64).to(DEVICE), linear(64, 64, precision=precision), X, **QUICK)
    assert report.ok, report
    assert report.worst["float32"] < 1e-6
    assert ("TF32" in str(report)) == (jax.default_backend() == "gpu" and not precision)
