"""Faults that real ports had. Each is a pair: the faulty port fails and is located, and its right twin passes."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import pytest
import torch
import torch.nn.functional as F
from flax import nnx
from torch import nn

import parity
from chronax import layers
from tests.twins import Flax, Torch, inside, linear, normal, rngs


class Twins(NamedTuple):
    """`port(wrong)` builds the faulty port or its right twin. The fault starts at `where`, within `block`."""

    reference: Any
    port: Any
    where: str = ""
    shape: tuple = (3, 5, 4)
    width: int = 4


def channels_first(**parts):
    return Torch(lambda m, x: m.layer(x.transpose(1, 2)).transpose(1, 2), **parts)


def holding(layer):
    return Flax(lambda m, x: m.layer(x), layer=layer)


def two_norms(m, x):
    return m.norm2(m.fc(m.norm1(x)) + x)


def swapped_norms(m, x):
    return m.norm1(m.fc(m.norm2(x)) + x)


def norms(kind):
    return {"norm1": kind(4), "norm2": kind(4)}


def heads(x, transposed):
    split = x.reshape(*x.shape[:2], 2, 2).swapaxes(1, 2).cumsum(2)
    return (split.swapaxes(1, 2) if transposed else split).reshape(x.shape)


def centred(x, squeeze):
    """With one head, the squeeze leaves the batch axis where the heads were."""
    scores = x[:, None]
    return x - (scores.squeeze(1).mean((0, 1)) if squeeze else scores.mean((1, 2))[:, None])


def gained(m, x, wrong):
    direction = m.layer.weight_v[...] / jnp.linalg.norm(m.layer.weight_v[...], axis=1, keepdims=True)
    return x @ (direction if wrong else m.layer.weight_g[...] * direction).T


def raw(call=None, **shapes):
    return Flax(call, **{name: nnx.Param(jnp.ones(shape)) for name, shape in shapes.items()})


def tied_reference():
    module = Torch(lambda m, x: m.second(m.first(x)), first=nn.Linear(4, 4), second=nn.Linear(4, 4))
    module.second.weight = module.first.weight
    return module


def tied_port(wrong):
    module = Flax(lambda m, x: m.second(m.first(x)), first=linear(), second=linear())
    if not wrong:
        module.second.kernel = module.first.kernel
    return module


def transposed_convolution(wrong):
    def call(m, x):
        kernel = m.weight[...].transpose(2, 0, 1)
        return jax.lax.conv_transpose(x, kernel if wrong else kernel[::-1], (1,), "VALID") + m.bias[...]

    return holding(raw(call, weight=(4, 4, 3), bias=(4,)))


def lstm_step(wrong):
    def call(m, x):
        gates = x @ m.weight_ih[...].T + m.bias_ih[...] + (0 if wrong else m.bias_hh[...])
        i, _, g, o = jnp.split(gates, 4, -1)
        return jax.nn.sigmoid(o) * jnp.tanh(jax.nn.sigmoid(i) * jnp.tanh(g))

    return holding(raw(call, weight_ih=(16, 4), weight_hh=(16, 4), bias_ih=(16,), bias_hh=(16,)))


def stock_batch_norm(momentum):
    return nnx.BatchNorm(4, momentum=momentum, use_fast_variance=False, rngs=rngs())


def batch_norm_reference():
    return channels_first(layer=nn.BatchNorm1d(4))


TWINS = {
    "gelu form": Twins(
        lambda: Torch(lambda m, x: F.gelu(m.fc(x)), fc=nn.Linear(4, 4)),
        lambda wrong: Flax(lambda m, x: jax.nn.gelu(m.fc(x), approximate=wrong), fc=linear()),
    ),
    "epsilon": Twins(
        lambda: nn.LayerNorm(4),
        lambda wrong: nnx.LayerNorm(4, epsilon=1e-6 if wrong else 1e-5, use_fast_variance=False, rngs=rngs()),
    ),
    "one-pass variance": Twins(
        lambda: nn.LayerNorm(4), lambda wrong: nnx.LayerNorm(4, epsilon=1e-5, use_fast_variance=wrong, rngs=rngs())
    ),
    "momentum": Twins(
        batch_norm_reference, lambda wrong: holding(layers.BatchNorm(4, momentum=0.01 if wrong else 0.1)), ".layer"
    ),
    "biased running variance": Twins(
        batch_norm_reference, lambda wrong: holding(stock_batch_norm(0.9) if wrong else layers.BatchNorm(4)), ".layer"
    ),
    "running statistics in train mode": Twins(
        batch_norm_reference,
        lambda wrong: Flax(lambda m, x: m.layer(x, use_running_average=wrong or None), layer=layers.BatchNorm(4)),
        ".layer",
    ),
    "dropout left out": Twins(
        lambda: Torch(lambda m, x: m.drop(x), drop=nn.Dropout(0.01)),
        lambda wrong: Flax(lambda m, x: x if wrong else m.drop(x), drop=nnx.Dropout(0.01, rngs=rngs())),
        ".drop",
    ),
    "norms swapped": Twins(
        lambda: Torch(two_norms, fc=nn.Linear(4, 4), **norms(nn.LayerNorm)),
        lambda wrong: Flax(swapped_norms if wrong else two_norms, fc=linear(), **norms(layers.LayerNorm)),
    ),
    "norm left out": Twins(
        lambda: Torch(lambda m, x: m.norm2(m.norm1(x)), **norms(nn.LayerNorm)),
        lambda wrong: Flax(lambda m, x: m.norm2(x if wrong else m.norm1(x)), **norms(layers.LayerNorm)),
        ".norm1",
    ),
    "norm added": Twins(
        lambda: Torch(lambda m, x: m.norm(x), norm=nn.LayerNorm(4)),
        lambda wrong: Flax(lambda m, x: m.norm(jax.nn.standardize(x) if wrong else x), norm=layers.LayerNorm(4)),
    ),
    "square kernel not transposed": Twins(
        lambda: nn.Linear(4, 4, bias=False),
        lambda wrong: raw(lambda m, x: x @ (m.weight[...] if wrong else m.weight[...].T), weight=(4, 4)),
    ),
    "weights untied": Twins(tied_reference, tied_port, ".second"),
    "weight-norm gain ignored": Twins(
        lambda: Torch(lambda m, x: m.layer(x), layer=nn.utils.weight_norm(nn.Linear(4, 4, bias=False))),
        lambda wrong: Flax(lambda m, x: gained(m, x, wrong), layer=raw(weight_g=(4, 1), weight_v=(4, 4))),
        ".layer",
    ),
    "kernel not flipped": Twins(
        lambda: channels_first(layer=nn.ConvTranspose1d(4, 4, 3)), transposed_convolution, ".layer"
    ),
    "heads merged with no transpose": Twins(
        lambda: Torch(lambda m, x: m.fc(heads(x, True)), fc=nn.Linear(4, 4)),
        lambda wrong: Flax(lambda m, x: m.fc(heads(x, not wrong)), fc=linear()),
    ),
    "SAME padding with stride 2, on an odd example": Twins(
        lambda: channels_first(layer=nn.Conv1d(4, 4, 3, stride=2, padding=1)),
        lambda wrong: holding(nnx.Conv(4, 4, 3, strides=2, padding="SAME" if wrong else 1, rngs=rngs())),
        ".layer",
        (2, 7, 4),
    ),
    "median, on an odd example": Twins(
        lambda: Torch(lambda m, x: x - x.median(1, keepdim=True).values),
        lambda wrong: Flax(
            lambda m, x: x - jnp.quantile(x, 0.5, 1, method="midpoint" if wrong else "lower", keepdims=True)
        ),
    ),
    "samples leak, on an example of one": Twins(
        lambda: Torch(lambda m, x: centred(x, False)),
        lambda wrong: Flax(lambda m, x: centred(x, wrong)),
        shape=(1, 5, 4),
    ),
    "variance divided by n": Twins(
        lambda: Torch(lambda m, x: x / (x.var(1, keepdim=True) + 1).sqrt()),
        lambda wrong: Flax(lambda m, x: x / jnp.sqrt(x.var(1, ddof=0 if wrong else 1, keepdims=True) + 1)),
    ),
    "one LSTM bias dropped": Twins(
        lambda: Torch(lambda m, x: m.layer(x)[0], layer=nn.LSTMCell(4, 4)), lstm_step, ".layer", (3, 4)
    ),
    "GRU with no hidden bias": Twins(
        lambda: Torch(lambda m, x: m.cell(x, x), cell=nn.GRUCell(4, 4)),
        lambda wrong: Flax(lambda m, x: m.cell(x, x)[1], cell=(nnx if wrong else layers).GRUCell(4, 4, rngs=rngs())),
        ".cell",
        (3, 4),
    ),
    "detach with no stop_gradient": Twins(
        lambda: Torch(lambda m, x: m.fc(x - x.mean(1, keepdim=True).detach()), fc=nn.Linear(4, 4)),
        lambda wrong: Flax(
            lambda m, x: m.fc(x - (x if wrong else jax.lax.stop_gradient(x)).mean(1, keepdims=True)), fc=linear()
        ),
    ),
    "clipping that only large inputs reach": Twins(
        lambda: Torch(lambda m, x: x.clamp(max=100)),
        lambda wrong: Flax(lambda m, x: jnp.minimum(x, 200 if wrong else 100)),
    ),
    "softmax that overflows": Twins(
        lambda: nn.Softmax(-1),
        lambda wrong: Flax(lambda m, x: jnp.exp(x) / jnp.exp(x).sum(-1, keepdims=True) if wrong else nnx.softmax(x)),
    ),
    "NaN gradient behind a where": Twins(
        lambda: Torch(lambda m, x: torch.where(x > 1, x.clamp(min=1).sqrt(), x)),
        lambda wrong: Flax(lambda m, x: jnp.where(x > 1, jnp.sqrt(x if wrong else jnp.where(x > 1, x, 1)), x)),
    ),
    "a slope taken to be positive": Twins(
        lambda: nn.PReLU(5),
        lambda wrong: raw(
            lambda m, x: jnp.where(x > 0, x, (jnp.abs if wrong else jnp.asarray)(m.weight[...])[:, None] * x),
            weight=(5,),
        ),
    ),
    "a threshold that lets zeros through": Twins(
        lambda: Torch(lambda m, x: x + (x > 0)), lambda wrong: Flax(lambda m, x: x + (x >= 0 if wrong else x > 0))
    ),
    "buffer made a parameter": Twins(
        lambda: Torch(lambda m, x: x * m.gain, gain=torch.tensor([1.0, 2, 3, 4])),
        lambda wrong: Flax(lambda m, x: x * m.gain[...], gain=(nnx.Param if wrong else nnx.Variable)(jnp.ones(4))),
    ),
    "activation in bfloat16": Twins(
        nn.Tanh, lambda wrong: Flax(lambda m, x: jnp.tanh(x.astype(jnp.bfloat16 if wrong else x.dtype)).astype(x.dtype))
    ),
}

pytestmark = pytest.mark.filterwarnings("ignore:.*weight_norm.* is deprecated")


def compare(twins, wrong):
    return parity.compare(*inside(twins.reference(), twins.port(wrong), twins.width), normal(*twins.shape))


@pytest.mark.parametrize("twins", TWINS.values(), ids=TWINS)
def test_faulty_port_fails_and_is_located(twins):
    report = compare(twins, wrong=True)
    assert {fault.path for fault in report.faults} == {f"block{twins.where}"}, report


@pytest.mark.parametrize("twins", TWINS.values(), ids=TWINS)
def test_right_twin_passes(twins):
    report = compare(twins, wrong=False)
    assert report.ok, report
    assert report.first_divergence is None


def loaded(reference, port, spoil):
    parity.transplant(reference, port)
    right = parity.compare(reference, port, normal(3, 5, 4), weights="loaded", probes=False)
    spoil(port)
    return right, parity.compare(reference, port, normal(3, 5, 4), weights="loaded", probes=False)


def test_own_conversion_that_skips_batch_norm_buffers():
    reference = batch_norm_reference()
    reference(torch.randn(8, 5, 4))
    right, wrong = loaded(reference, holding(layers.BatchNorm(4)), lambda m: m.layer.var.set_value(jnp.ones(4)))
    assert right.ok
    assert wrong.first_divergence == "layer"
    assert "layer.var does not hold layer.running_var" in str(wrong)


def test_own_conversion_that_does_not_transpose():
    right, wrong = loaded(nn.Linear(4, 4), linear(), lambda m: m.kernel.set_value(m.kernel[...].T))
    assert right.ok
    assert "It holds the transpose" in str(wrong)


def test_own_conversion_of_bfloat16_through_float16():
    reference = nn.Linear(4, 4).bfloat16()
    reference.weight.data *= 1e-6
    right, wrong = loaded(reference, linear(), lambda m: m.kernel.set_value(m.kernel[...].astype("f2").astype("f4")))
    assert right.ok
    assert "kernel does not hold weight" in str(wrong)


def test_keys_are_never_dropped_in_silence_under_a_prefix():
    reference = nn.DataParallel(Torch(lambda m, x: m.fc(x), fc=nn.Linear(4, 4)))
    right = parity.compare(reference, Flax(lambda m, x: m.fc(x), fc=linear()), normal(3, 4), probes=False)
    wrong = parity.compare(reference, Flax(lambda m, x: m.fc(x), fc=linear(use_bias=False)), normal(3, 4))
    assert right.ok
    assert wrong.first_divergence == "module.fc"


@pytest.mark.parametrize("ignored", [False, True])
def test_option_accepted_and_ignored(ignored):
    port = parity.Port(
        configs=parity.options(slope=[0.01, 0.2]),
        reference=lambda c: nn.LeakyReLU(c["slope"]),
        port=lambda c, _: Flax(lambda m, x: nnx.leaky_relu(x, 0.01 if ignored else c["slope"])),
        inputs=lambda c: [parity.floats(2, 3)],
    )
    report = parity.check(port)
    assert (report.ok, report.config) == ((False, {"slope": 0.2}) if ignored else (True, None))
