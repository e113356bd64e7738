import functools

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
import torch
from flax import nnx
from torch import nn, optim

import parity
from chronax.layers import BatchNorm, Dropout, Linear
from parity.backends.connecting import Builder
from parity.backends.torch.reference import LiveReference
from parity.checks.judging import judge_for
from parity.checks.training.steps import train
from parity.core.case import Inputs
from parity.diagnosis.methods import IN_FULL
from parity.verdict.session import Session
from parity.verdict.sides import Strictness

X = np.random.default_rng(0).standard_normal((6, 4)).astype(np.float32)


def torch_network():
    """The first bias has a gradient that is truly zero, since the norm removes it."""
    return nn.Sequential(nn.Linear(4, 5), nn.BatchNorm1d(5), nn.ReLU(), nn.Dropout(0.3), nn.Linear(5, 2))


def network(rngs):
    return nnx.Sequential(
        Linear(4, 5, rngs=rngs), BatchNorm(5), nnx.relu, Dropout(0.3, rngs=rngs), Linear(5, 2, rngs=rngs)
    )


@functools.cache
def linked():
    reference, settings = LiveReference(torch_network(), parity.Settings()), parity.Settings()
    return judge_for(
        Session(IN_FULL),
        reference,
        Builder(network),
        settings,
        Strictness(declared=True, allows_float32=False),
        [Inputs((), {})],
    )


def steps(factory, transformation, probe="normal"):
    """The steps alone, on one compilation of the network."""
    judge, session = linked().fork(), Session(IN_FULL)
    spec, settings = Inputs((parity.floats(6, 4),), {}), parity.Settings(optimizers=(factory, transformation))
    train(session, judge, settings, lambda *at: judge.sides.cases.draw(spec, probe, *at))
    return session.report()


def decay_matrices(parameters):
    groups = [{"params": [p for p in parameters if (p.ndim > 1) == wanted]} for wanted in (True, False)]
    return optim.AdamW([groups[0], groups[1] | {"weight_decay": 0}], 0.01, weight_decay=0.1)


RIGHT = {
    "adam": (lambda p: optim.Adam(p, 0.01), optax.adam(0.01)),
    "adam that magnifies rounding": (lambda p: optim.Adam(p, 0.01, eps=1e-30), optax.adam(0.01, eps=1e-30)),
    "l2": (
        lambda p: optim.Adam(p, 0.01, weight_decay=0.1),
        optax.chain(optax.add_decayed_weights(0.1), optax.adam(0.01)),
    ),
    "masked decay": (
        decay_matrices,
        optax.adamw(0.01, weight_decay=0.1, mask=lambda tree: jax.tree.map(lambda x: x.ndim > 1, tree)),
    ),
    "schedule": (
        lambda p: optim.lr_scheduler.LinearLR(optim.SGD(p, 0.01, 0.9), 0.1, 1, 7),
        optax.sgd(optax.linear_schedule(0.001, 0.01, 7), 0.9),
    ),
}
WRONG = {
    "l2 for decoupled": (
        lambda p: optim.Adam(p, 0.001, weight_decay=0.01),
        optax.adamw(0.001, weight_decay=0.01),
        "cause: the torch optimiser adds weight decay to the gradient (L2), and optax's decouples",
    ),
    "nesterov": (
        lambda p: optim.SGD(p, 0.01, 0.9),
        optax.sgd(0.01, 0.9, nesterov=True),
        "cause: the torch optimiser has nesterov=False; with True the two agree",
    ),
    "another beta": (lambda p: optim.Adam(p, 0.001), optax.adam(0.001, b2=0.9991), "step 2 moves 0.weight"),
}


@pytest.mark.parametrize("name", RIGHT)
def test_equal_optimisers_agree(name):
    report = steps(*RIGHT[name])
    assert report.ok, str(report)
    assert "The optimisers agree for 3 steps." in report.notes
    assert any("judged in float32" in note for note in report.notes) == (name == "schedule")


@pytest.mark.parametrize("probe", ["partly constant", "spiky"])
def test_ties_and_kinks_do_not_part_the_optimisers(probe):
    assert "The optimisers agree for 3 steps." in steps(*RIGHT["adam"], probe).notes


@pytest.mark.parametrize("name", WRONG)
def test_unequal_optimisers_are_named_as_the_fault(name):
    *optimizers, expected = WRONG[name]
    report = steps(*optimizers)
    assert [fault.message.partition(":")[0] for fault in report.faults] == ["the optimisers differ"]
    assert expected in str(report)
    assert (report.faults[0].cause is None) == (name == "another beta")


def test_an_optimiser_that_cannot_run_is_not_a_pass():
    report = steps(RIGHT["adam"][0], optax.lbfgs())
    assert not report.ok
    assert "The optimisers could not be compared: one raises TypeError" in str(report)


def test_a_port_takes_optimizers():
    declaration = parity.Port(
        reference=lambda c: nn.Linear(4, 2),
        port=lambda c, rngs: Linear(4, 2, rngs=rngs),
        inputs=lambda c: [parity.floats(3, 4)],
        optimizers=WRONG["l2 for decoupled"][:2],
    )
    assert "(L2)" in parity.check(declaration).faults[0].cause


def test_summed_biases_are_reported_and_raise_no_alarm():
    report = parity.compare(
        nn.RNNCell(4, 3),
        nnx.eval_shape(lambda: nnx.SimpleCell(4, 3, rngs=nnx.Rngs(0))),
        X,
        X[:, :3],
        call_port=lambda cell, x, h: cell(h, x)[1],
        probes=False,
        optimizers=RIGHT["adam"],
    )
    assert report.ok, str(report)
    assert "The port merges bias_ih, bias_hh into fewer tensors" in str(report)
    assert "The optimisers agree for 3 steps." in report.notes


class Averaging(BatchNorm):
    """Torch's `momentum=None`: the plain mean over all batches so far."""

    def __init__(self, counts):
        super().__init__(4)
        self.counts, self.seen = counts, nnx.Variable(jnp.zeros((), int))

    def __call__(self, x):
        self.seen[...] += self.counts
        norm = BatchNorm(4, momentum=1 / jnp.maximum(self.seen[...], 1).astype(x.dtype))
        norm.scale, norm.bias, norm.mean, norm.var = self.scale, self.bias, self.mean, self.var
        return norm(x)


@pytest.mark.parametrize("counts", [0, 1])
def test_a_fault_that_shows_only_in_the_second_call_is_found(counts):
    report = parity.compare(
        nn.BatchNorm1d(4, momentum=None), Averaging(counts), X, ignore=["seen"], modes=["train"], vary_shapes=False
    )
    assert report.ok == bool(counts), str(report)
    assert counts or "over 3 calls" in report.faults[0].seen


def test_bad_optimizers_are_refused():
    with pytest.raises(TypeError, match="optimizers must be a function that builds a torch optimiser"):
        parity.Settings(optimizers=(optax.adam(0.1), torch.optim.Adam))
    with pytest.raises(TypeError, match="must return a torch optimiser or scheduler, got list"):
        steps(list, optax.adam(0.1))
    with pytest.raises(TypeError, match="a Replay takes no optimizers"):
        parity.Replay("any", port=len, optimizers=RIGHT["adam"])
