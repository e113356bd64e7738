"""Each cause is planted in a real NNX port, and has to be found, with its value, by editing the reference."""

import re

import jax
import jax.numpy as jnp
import pytest
import torch
from flax import nnx
from torch import nn
from torch.nn import functional

import parity
from chronax.layers.norms import BatchNorm, LayerNorm
from parity.diagnosis import causes
from tests.twins import Flax, Torch, normal

X = normal(2, 6, 4)
RNGS = nnx.Rngs(0)


def plain(theirs, ours):
    return Torch(lambda m, x: theirs(x)), Flax(lambda m, x: ours(x))


def layer(theirs, ours, call=lambda m, x: m.layer(x), *, channels_first=False):
    forward = (lambda m, x: m.layer(x.mT).mT) if channels_first else (lambda m, x: m.layer(x))
    return Torch(forward, layer=theirs), Flax(call, layer=ours)


def two_norms(call, first=None, second=None):
    theirs = Torch(lambda m, x: m.norm2(m.norm1(x).sin()), norm1=nn.LayerNorm(4), norm2=nn.LayerNorm(4))
    return theirs, Flax(call, norm1=first or LayerNorm(4), norm2=second or LayerNorm(4))


def in_order(m, x):
    return m.norm2(jnp.sin(m.norm1(x)))


def linear(call):
    return layer(nn.Linear(4, 4), nnx.Linear(4, 4, rngs=RNGS), call)


def conv(call=lambda m, x: m.layer(x), stride=1, padding=1):
    ours = nnx.Conv(4, 4, 3, stride, padding=padding, rngs=RNGS)
    return layer(nn.Conv1d(4, 4, 3, stride, 1), ours, call, channels_first=True)


def batch_norm(ours, call=lambda m, x: m.layer(x)):
    return layer(nn.BatchNorm1d(4), ours, call, channels_first=True)


def flipped(m, x):
    numbers = ("NWC", "WIO", "NWC")
    return jax.lax.conv_general_dilated(x, m.layer.kernel[::-1], (1,), "SAME", dimension_numbers=numbers) + m.layer.bias


def heads(x):
    return x.reshape(2, 6, 2, 2).swapaxes(1, 2).cumsum(2)


def check(pair, mode="eval", **options):
    return parity.compare(*pair, X, modes=[mode], **{"probes": False, "channels_last": False} | options)


IN_EVAL = {
    "epsilon": (
        lambda: layer(nn.LayerNorm(4), nnx.LayerNorm(4, rngs=RNGS)),
        r"epsilon is 1e-06 in the port and 1e-05 in the reference; make it 1e-05 in the port.* agree to \de-1[4-7]$",
    ),
    "epsilon in a formula": (
        lambda: plain(lambda x: x / (x.square() + 1e-5).sqrt(), lambda x: x / jnp.sqrt(x**2 + 2.5e-8)),
        r"epsilon is 2.5e-08 in the port and 1e-05 in the reference \(test_causes.py:\d+",
    ),
    "GELU": (lambda: plain(functional.gelu, jax.nn.gelu), "GELU is the tanh approximation in the port and exact"),
    "activation": (lambda: plain(functional.silu, jax.nn.elu), "the activation is elu in the port and silu"),
    "slope": (
        lambda: plain(nn.LeakyReLU(0.2), jax.nn.leaky_relu),
        "negative_slope is 0.01 in the port and 0.2 in the reference",
    ),
    "swap": (lambda: two_norms(lambda m, x: m.norm1(jnp.sin(m.norm2(x)))), "order of norm1 and norm2 is swapped"),
    "left out": (lambda: two_norms(lambda m, x: m.norm2(jnp.sin(x))), "norm1 is left out in the port"),
    "added": (lambda: linear(lambda m, x: jax.nn.relu(m.layer(x))), "extra relu in the port"),
    "residual": (lambda: plain(lambda x: x + x.sin(), jnp.sin), "the first term of a sum is left out"),
    "transposed": (
        lambda: linear(lambda m, x: x @ m.layer.kernel.T + m.layer.bias),
        "weight is transposed in the port",
    ),
    "flipped": (lambda: conv(flipped), "weight is flipped in the port"),
    "bias": (lambda: linear(lambda m, x: x @ m.layer.kernel), "bias is dropped in the port"),
    "heads": (
        lambda: plain(lambda x: heads(x).swapaxes(1, 2).reshape(2, 6, 4), lambda x: heads(x).reshape(2, 6, 4)),
        "heads are merged with no transpose",
    ),
    "padding": (lambda: conv(stride=2, padding="SAME"), r'padding is "SAME" in the port and \[1\] zeros'),
    "padding of another length": (lambda: conv(padding="VALID"), 'padding is "VALID" in the port'),
    "ddof": (lambda: plain(lambda x: x.std(1), lambda x: x.std(1)), "divisor is n in the port and n - 1"),
    "median": (
        lambda: plain(lambda x: x.median(1).values, lambda x: jnp.median(x, 1)),
        "is the mean of the middle two in the port and the lower",
    ),
    "missing stop": (
        lambda: plain(lambda x: x - x.mean().detach(), lambda x: x - x.mean()),
        "detach is let through in the port and stopped",
    ),
    "extra stop": (
        lambda: linear(lambda m, x: m.layer(jax.lax.stop_gradient(x))),
        "the gradient at the input of layer is stopped in the port",
    ),
    "factor": (
        lambda: plain(lambda x: (x @ x.mT).softmax(-1), lambda x: jax.nn.softmax(x @ x.mT / 3**0.5)),
        "is 0.57735 in the port and 1 in the reference",
    ),
}
IN_TRAINING = {
    "momentum": (lambda: batch_norm(BatchNorm(4, momentum=0.9)), r"momentum \(.*\) is 0.9 in the port and 0.1"),
    "Flax's BatchNorm": (
        lambda: batch_norm(nnx.BatchNorm(4, rngs=RNGS)),
        r"momentum \(.*\) is 0.01 in the port and 0.1 in the reference, and the running variance is biased",
    ),
    "running statistics": (
        lambda: batch_norm(BatchNorm(4), lambda m, x: m.layer(x, use_running_average=True)),
        "in train mode is the running average in the port and the batch",
    ),
    "dropout rate": (lambda: layer(nn.Dropout(0.2), nnx.Dropout(0.35, rngs=RNGS)), "rate is 0.35 in the port and 0.2"),
    "dropout left out": (
        lambda: layer(nn.Dropout(0.2), nnx.Dropout(0.2, rngs=RNGS), lambda m, x: x),
        "dropout in train mode is off in the port",
    ),
}


@pytest.mark.parametrize("name", IN_EVAL | IN_TRAINING)
def test_the_cause_is_named(name):
    pair, cause = (IN_EVAL | IN_TRAINING)[name]
    report = check(pair(), "eval" if name in IN_EVAL else "train")
    assert re.search(cause, report.faults[0].cause or ""), report
    assert f"cause: {report.faults[0].cause}" in str(report)


def test_a_one_pass_variance_is_mended_in_the_port():
    pair = layer(nn.LayerNorm(4), nnx.LayerNorm(4, epsilon=1e-5, rngs=RNGS))
    report = check(pair, probes=True, vary_shapes=False)
    assert "one-pass variance" in (report.faults[0].cause or ""), report
    assert pair[1].layer.use_fast_variance


def test_each_of_two_faults_gets_its_own_cause():
    report = check(two_norms(in_order, LayerNorm(4, epsilon=1e-3), LayerNorm(4, epsilon=1e-12)))
    assert [(fault.path, (fault.cause or "")[:16]) for fault in report.faults] == [
        ("norm1", "epsilon is 0.001"),
        ("norm2", "epsilon is 1e-12"),
    ]


def test_a_fault_outside_the_catalogue_gets_no_cause_and_hides_no_other():
    report = check(two_norms(lambda m, x: m.norm2(jnp.cos(m.norm1(x))), second=LayerNorm(4, epsilon=1e-6)))
    assert [(fault.path, bool(fault.cause)) for fault in report.faults] == [("", False), ("norm2", True)]


def test_a_layer_that_ignores_its_other_argument_does_not_hide_the_fault_after_it():
    theirs = Torch(lambda m, x: m.norm(x + m.code(x)), code=Torch(lambda m, x: x.new_ones(6, 1)), norm=nn.LayerNorm(4))
    code, norm = Flax(lambda m, x: jnp.ones((6, 1), x.dtype)), LayerNorm(4, epsilon=1e-6)
    (fault,) = check((theirs, Flax(lambda m, x: m.norm(x + m.code(x[..., :1])), code=code, norm=norm))).faults
    assert (fault.path, fault.cause[:16]) == ("norm", "epsilon is 1e-06")


@pytest.mark.parametrize(
    ("call", "inner", "path", "cause"),
    [
        (lambda m, x: m.inner(x * x, x), lambda m, a, b: a - 2 * b, "", "arguments 1 and 2 of inner is swapped"),
        (lambda m, x: m.inner(x * x, x), lambda m, b, a: a - 3 * b, "inner", "factor is 3 in the port and 2"),
    ],
    ids=["crossed by the caller", "taken in another order by a faulty layer"],
)
def test_arguments_in_another_order(call, inner, path, cause):
    theirs = Torch(lambda m, x: m.inner(x, x * x), inner=Torch(lambda m, a, b: a - 2 * b))
    (fault,) = check((theirs, Flax(call, inner=Flax(inner)))).faults
    assert fault.path == path
    assert cause in fault.cause


def test_crossed_arguments_that_go_straight_into_an_inner_layer():
    def inner(m, a, b):
        return m.norm(a) + m.other(b)

    theirs = Torch(lambda m, x: m.inner(x, x * x), inner=Torch(inner, norm=nn.LayerNorm(4), other=nn.LayerNorm(4)))
    ours = Flax(lambda m, x: m.inner(x * x, x), inner=Flax(inner, norm=LayerNorm(4), other=LayerNorm(4)))
    assert [fault.path for fault in check((theirs, ours)).faults] == [""]


def test_a_stopped_gradient_among_layers_that_the_port_does_not_call_is_one_fault():
    def inline(m, x):
        inner = x @ m.a.kernel + m.a.bias
        return jax.lax.stop_gradient(inner) @ m.b.kernel + m.b.bias + inner

    theirs = Torch(lambda m, x: m.b(inner := m.a(x)) + inner, a=nn.Linear(4, 4), b=nn.Linear(4, 4))
    (fault,) = check((theirs, Flax(inline, a=nnx.Linear(4, 4, rngs=RNGS), b=nnx.Linear(4, 4, rngs=RNGS)))).faults
    assert fault.path == ""
    assert "the input of b is stopped in the port" in fault.cause


def test_an_edit_that_fits_only_the_failing_case_is_no_cause():
    """On the example, whose values are all below 6, the port is exactly twice the reference."""
    report = check(plain(torch.abs, lambda x: 2 * jnp.minimum(jnp.abs(x), 6)))
    assert [fault.cause for fault in report.faults] == [None]


def test_the_search_stops_when_its_runs_are_spent(monkeypatch):
    monkeypatch.setattr(causes, "_MOST_RUNS", 12)
    report = check(two_norms(in_order, LayerNorm(4, epsilon=1e-3), LayerNorm(4, epsilon=1e-12)))
    assert [bool(fault.cause) for fault in report.faults] == [True, False]
    assert "used up its runs before norm2" in str(report)


def test_a_search_that_raises_leaves_the_fault_reported(monkeypatch):
    monkeypatch.setattr(causes, "fit", None)
    report = check(IN_EVAL["GELU"][0]())
    assert [fault.cause for fault in report.faults] == [None]
    assert "The search for a cause in the top module stopped. parity itself failed" in str(report)


def test_a_failing_port_gets_its_cause_at_the_smallest_config():
    declaration = parity.Port(
        configs=parity.options(length=[1, 3]),
        reference=lambda c: nn.GELU(),
        port=lambda c, rngs: Flax(lambda m, x: jax.nn.gelu(x)),
        inputs=lambda c: [parity.floats(c["length"], 4)],
    )
    report = parity.check(declaration)
    assert report.config == {"length": 1}
    assert "GELU is the tanh approximation in the port" in report.faults[0].cause
