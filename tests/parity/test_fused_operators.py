"""Operators whose draws or rounding happen out of sight, in place or inside a larger operator."""

import jax
import numpy as np
import pytest
import torch
from torch import nn

import parity
from chronax.layers.activation_layers import RReLU
from parity.backends.torch.jitter import Jitter
from parity.backends.torch.operations import Operations
from parity.core.numerics import Precision
from parity.core.runs import Script
from tests.twins import Flax, Torch, normal, rngs


@pytest.mark.parametrize("inplace", [False, True])
@pytest.mark.parametrize(("lower", "upper", "same"), [(1 / 8, 1 / 3, True), (1 / 8 + 0.1, 1 / 3 - 0.1, False)])
def test_random_slopes_are_replayed(inplace, lower, upper, same):
    """Both ranges have the same mean, so only the replayed draws tell them apart."""
    reference = Torch(lambda m, x: nn.functional.rrelu(x.clone(), lower, upper, m.training, inplace))
    report = parity.compare(reference, RReLU(rngs=rngs()), normal(3, 4), probes=False)
    assert not report.unchecked
    assert report.ok is same


@pytest.mark.parametrize("saturate", [torch.tanh, torch.tanh_, torch.sigmoid_])
def test_a_saturated_one_counts_as_rounded(saturate):
    """Torch's recurrent cells use the in-place forms."""
    x = torch.from_numpy(np.full(16, 50.0))
    with Operations(Script(), 0, Jitter(1, Precision.FLOAT64), str):
        result = saturate(x)
    assert 1 - 1e-15 < result.min() < 1


def test_an_output_that_underflows_is_not_listed_as_an_error():
    """A shut gate gives 1e-130, which in float32 is rightly 0."""
    reference, port = Torch(lambda m, x: torch.sigmoid(x - 300)), Flax(lambda m, x: jax.nn.sigmoid(x - 300))
    report = parity.compare(reference, port, normal(3, 4), probes=False)
    assert report.ok
    assert report.worst.get("float32", 0) < 1e-3
