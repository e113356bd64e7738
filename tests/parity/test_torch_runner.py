"""One run of a torch module: what counts as its state, and how many threads it gets."""

import functools

import numpy as np
import pytest
import torch
from torch import nn

from parity.backends.torch.runner import TorchRunner
from parity.backends.torch.settings import SMALL
from parity.core.case import Case, Inputs
from parity.core.numerics import Precision
from parity.core.runs import Kind, Slot
from tests.twins import Torch, normal


@pytest.mark.parametrize("size", [4, 2**15])
def test_a_weight_that_a_function_is_told_to_write_counts_as_state(size):
    def doubling(m, x):
        torch.mul(m.weight.data, 2, out=m.weight.data)
        return x

    runner = TorchRunner(Torch(doubling, weight=nn.Parameter(torch.ones(size))))
    case = Case(runner.state.weights, (Inputs((normal(3),), {}),), "normal", gradients=False)
    for _ in range(2):
        assert (runner.run(case, Precision.FLOAT64).tensors[Slot(Kind.STATE, "weight")] == 2).all()


@pytest.mark.parametrize(("size", "threads"), [(SMALL - 1, 1), (SMALL, 3)])
def test_only_a_small_reference_runs_on_one_thread_and_the_caller_keeps_its_own(size, threads, request):
    request.addfinalizer(functools.partial(torch.set_num_threads, torch.get_num_threads()))
    torch.set_num_threads(3)
    runner = TorchRunner(Torch(lambda m, x: x + torch.get_num_threads()))
    run = runner.run(Case({}, (Inputs((np.zeros(size),), {}),), "zero"), Precision.FLOAT32)
    assert [set(output) for output in run.of(Kind.OUTPUT).values()] == [{threads}]
    assert torch.get_num_threads() == 3
