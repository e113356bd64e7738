"""Faulty ports that come close to one of the excuses. Each fails with one fault, and its right twin passes."""

import random

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import torch
import torch.nn.functional as F
from flax import nnx
from torch import nn

import parity
from parity.core.report import Status
from tests.parity.kinds import EVAL, QUICK, TRAIN, Kind, assert_caught, assert_twin_passes
from tests.twins import Flax, Torch, linear, normal, rngs


def skipping(skips):
    """Three layers, each of which is skipped if `skips(module)`."""

    def forward(m, x):
        for layer in m.layers:
            x = x if m.training and skips(m) else x + layer(x)
        return x

    return Torch(forward, layers=nn.ModuleList(nn.Linear(4, 4) for _ in range(3)))


def skipping_port(skips):
    def call(m, x):
        for layer in m.layers:
            x = x + layer(x) if m.deterministic else jnp.where(skips(m.streams), x, x + layer(x))
        return x

    return Flax(call, layers=nnx.List([linear() for _ in range(3)]), streams=rngs(), deterministic=False)


def ages(*values):
    return (np.float32([values]),)


def gelu_then(after, wrong=None):
    """Linear, GELU, Linear and `after`: the reference, or else the port."""

    def call(m, x):
        return after(m.out(m.act(m.fc(x))))

    if wrong is None:
        return Torch(call, fc=nn.Linear(4, 4), act=nn.GELU(), out=nn.Linear(4, 4))
    act = Flax(lambda m, x: x * jax.nn.sigmoid(1.702 * x) if wrong else jax.nn.gelu(x, approximate=False))
    return Flax(call, fc=linear(), act=act, out=linear())


def squashed(sigmoid):
    def after(x):
        for _ in range(30):
            x = sigmoid(x)
        return x

    return after


def under_autocast(m, x):
    with torch.autocast("cpu", torch.bfloat16):
        return m.fc(x).tanh()


def codebook(m, x):
    if m.training:
        m.codes.data.mul_(0.99).add_(0.01 * x.detach().mean(0))
    return x * 2


def codebook_port(wrong):
    def call(m, x):
        decay = 0.01 if wrong else 0.99
        m.codes[...] = decay * m.codes[...] + (1 - decay) * jax.lax.stop_gradient(x.mean(0))
        return x * 2

    return Flax(call, codes=nnx.Variable(jnp.zeros(4)))


def clipping(m, x):
    m.gain.data.clamp_(-0.1, 0.1)
    return x * m.gain


def clipping_port(wrong):
    def call(m, x):
        clipped = m.gain[...] + jax.lax.stop_gradient(jnp.clip(m.gain[...], -0.1, 0.1) - m.gain[...])
        m.gain[...] = m.gain[...] if wrong else jnp.clip(m.gain[...], -0.1, 0.1)
        return x * clipped

    return Flax(call, gain=nnx.Param(jnp.zeros(4)))


def hooked(hook):
    module = Torch(lambda m, x: m.fc(x), fc=nn.Linear(4, 4))
    module.fc.weight.register_hook(hook)
    return module


def with_gradient_scale(scale):
    def call(m, x):
        kernel = m.kernel[...]
        return x @ (scale * kernel + jax.lax.stop_gradient(kernel - scale * kernel)) + m.bias[...]

    fc = Flax(call, kernel=nnx.Param(jnp.ones((4, 4))), bias=nnx.Param(jnp.ones(4)))
    return Flax(lambda m, x: m.fc(x), fc=fc)


class Noisy(nnx.Module):
    def __init__(self, wrong):
        self.wrong = wrong

    def __call__(self, x, seed):
        return x * jax.random.bernoulli(jax.random.key(0) if self.wrong else seed, 0.75, x.shape) / 0.75

    def run(self, x, streams):
        return self(x, streams())


def flagged_dropout(flag, value):
    """Dropout that is on while the attribute `flag` has `value`."""

    def call(m, x):
        return x * m.streams.bernoulli(0.75, x.shape) / 0.75 if getattr(m, flag) == value else x

    return Flax(call, streams=rngs(), **{flag: value})


ROWS = np.float32([1, 0, 1, 0])
KINDS = {
    "layers skipped at another rate": Kind(
        lambda: skipping(lambda m: torch.rand([]) < 0.1),
        lambda wrong: skipping_port(lambda streams: streams.uniform() < (0.5 if wrong else 0.1)),
        options=TRAIN,
    ),
    "layers skipped at nearly the same rate, from the other end": Kind(
        lambda: skipping(lambda m: torch.rand([]) < 0.1),
        lambda wrong: skipping_port(lambda streams: streams.uniform() > (0.89 if wrong else 0.9)),
        options=TRAIN,
    ),
    "layers skipped by a number taken out of its tensor": Kind(
        lambda: skipping(lambda m: torch.rand(1).item() < 0.1),
        lambda wrong: skipping_port(lambda streams: streams.uniform() < (0.5 if wrong else 0.1)),
        options=TRAIN,
    ),
    "a path dropped at another rate, by flooring": Kind(
        lambda: Torch(lambda m, x: x * (0.9 + torch.rand(3, 1)).floor()),
        lambda wrong: Flax(lambda m, x: x * (m.streams.uniform((3, 1)) < (0.901 if wrong else 0.9)), streams=rngs()),
        options=TRAIN,
    ),
    "buckets closed on the other side": Kind(
        lambda: Torch(lambda m, x: m.table(torch.bucketize(x, torch.tensor([18.0, 30, 50]))), table=nn.Embedding(4, 2)),
        lambda wrong: Flax(
            lambda m, x: m.table(jnp.searchsorted(jnp.array([18.0, 30, 50]), x, side="right" if wrong else "left")),
            table=nnx.Embed(4, 2, rngs=rngs()),
        ),
        args=ages(18, 22.5, 30, 61),
        options=QUICK,
    ),
    "a threshold that an input meets after being moved": Kind(
        lambda: Torch(lambda m, x: x + (torch.cat([x, x]).flip(0)[:1].abs() > 0.3125)),
        lambda wrong: Flax(lambda m, x: x + (jnp.abs(x) >= 0.3125 if wrong else jnp.abs(x) > 0.3125)),
        args=ages(-0.3125, 0.7),
        options=QUICK,
    ),
    "halves rounded up, for to even": Kind(
        lambda: Torch(lambda m, x: x.round()),
        lambda wrong: Flax(lambda m, x: jnp.floor(x + 0.5) if wrong else jnp.round(x)),
        args=ages(0.5, 1.3, 2.5),
        options=QUICK,
    ),
    "a wrong GELU before an argmax": Kind(
        lambda: gelu_then(lambda y: y.argmax(-1)),
        lambda wrong: gelu_then(lambda y: y.argmax(-1), wrong),
        "act",
        options=EVAL,
    ),
    "a wrong GELU before 30 sigmoids": Kind(
        lambda: gelu_then(squashed(torch.sigmoid)),
        lambda wrong: gelu_then(squashed(jax.nn.sigmoid), wrong),
        "act",
        options=EVAL,
    ),
    "a wrong GELU before a sign": Kind(
        lambda: gelu_then(torch.sign), lambda wrong: gelu_then(jnp.sign, wrong), "act", options=QUICK
    ),
    "float64's epsilon in an RMS norm": Kind(
        lambda: nn.RMSNorm(4),
        lambda wrong: nnx.RMSNorm(4, epsilon=2.0**-52 if wrong else 2.0**-23, rngs=rngs()),
        options=EVAL,
    ),
    "float64's epsilon for one that the code takes from its dtype": Kind(
        lambda: Torch(lambda m, x: x / (x.abs() + torch.finfo(x.dtype).eps)),
        lambda wrong: Flax(lambda m, x: x / (jnp.abs(x) + (2.0**-52 if wrong else jnp.finfo(x.dtype).eps))),
        options=QUICK,
    ),
    "a tiny error under autocast": Kind(
        lambda: Torch(under_autocast, fc=nn.Linear(4, 4)),
        lambda wrong: Flax(lambda m, x: jnp.tanh(m.fc(x)) * (1 + 1e-10 * wrong), fc=linear()),
        options=EVAL,
    ),
    "a codebook's decay": Kind(
        lambda: Torch(codebook, codes=nn.Parameter(torch.randn(4), requires_grad=False)), codebook_port, options=TRAIN
    ),
    "a weight that the call clips for good": Kind(
        lambda: Torch(clipping, gain=nn.Parameter(torch.randn(4))), clipping_port, options=EVAL
    ),
    "a parameter named scales that is not trained": Kind(
        lambda: Torch(lambda m, x: x * m.scales, scales=nn.Parameter(torch.ones(4))),
        lambda wrong: Flax(lambda m, x: x * m.scales[...], scales=(nnx.Variable if wrong else nnx.Param)(jnp.ones(4))),
        options=QUICK,
    ),
    "a buffer named scales that is trained": Kind(
        lambda: Torch(lambda m, x: x * m.scales, scales=torch.arange(4.0)),
        lambda wrong: Flax(lambda m, x: x * m.scales[...], scales=(nnx.Param if wrong else nnx.Variable)(jnp.ones(4))),
        options=QUICK,
    ),
    "rows that a hook keeps from training": Kind(
        lambda: hooked(lambda gradient: gradient * torch.tensor(ROWS)[:, None]),
        lambda wrong: with_gradient_scale(1 if wrong else ROWS),
        "fc",
        options=QUICK,
    ),
    "a gradient that a hook halves": Kind(
        lambda: hooked(lambda gradient: gradient / 2),
        lambda wrong: with_gradient_scale(1 if wrong else 0.5),
        "fc",
        options=QUICK,
    ),
    "a fixed key behind call_port": Kind(
        lambda: nn.Dropout(0.25),
        Noisy,
        options=TRAIN | {"call_port": lambda m, x, key: m(x, seed=key), "probes": False},
        says="same key as the call before",
    ),
    "a fixed key behind a call_port that passes a fixed one too": Kind(
        lambda: nn.Dropout(0.25),
        Noisy,
        options=TRAIN | {"call_port": lambda m, x: m.run(x, nnx.Rngs(3)), "probes": False},
        says="same key as the call before",
    ),
    "a flag named training, which eval() leaves true": Kind(
        lambda: nn.Dropout(0.25),
        lambda wrong: flagged_dropout(*(("training", True) if wrong else ("deterministic", False))),
        options={"probes": False},
        says="do not change training",
    ),
    "a flag named is_training, which eval() leaves true": Kind(
        lambda: nn.Dropout(0.25),
        lambda wrong: flagged_dropout(*(("is_training", True) if wrong else ("deterministic", False))),
        options={"probes": False},
    ),
    "floats for booleans": Kind(
        lambda: Torch(lambda m, x: x > 0),
        lambda wrong: Flax(lambda m, x: (x > 0).astype(x.dtype if wrong else bool)),
        options=QUICK,
        says="holds floats in the port and booleans in the reference",
    ),
    "floats for indices": Kind(
        lambda: Torch(lambda m, x: (x, x.argmax(-1))),
        lambda wrong: Flax(lambda m, x: (x, x.argmax(-1).astype(x.dtype if wrong else jnp.int16))),
        options=QUICK,
    ),
}


@pytest.mark.parametrize("kind", KINDS.values(), ids=KINDS)
def test_the_faulty_port_has_one_fault(kind):
    assert_caught(kind)


@pytest.mark.parametrize("kind", KINDS.values(), ids=KINDS)
def test_its_twin_passes(kind):
    assert_twin_passes(kind)


OUTSIDE = np.random.default_rng(0)
UNSEEN = {
    "NumPy's global generator": lambda m: np.random.random() < 0.1,
    "Python's global generator, rarely": lambda m: random.random() < 1e-6,
    "a generator that the module holds": lambda m: vars(m).setdefault("own", OUTSIDE).random() < 0.1,
    "a new generator": lambda m: np.random.default_rng().random() < 0.5,
}


@pytest.mark.parametrize("skips", UNSEEN.values(), ids=UNSEEN)
def test_a_draw_outside_torch_cannot_be_judged(skips):
    before = OUTSIDE.bit_generator.state
    report = parity.compare(skipping(skips), skipping_port(lambda streams: False), normal(3, 4), **TRAIN)
    assert report.status is Status.UNCHECKED, report
    assert OUTSIDE.bit_generator.state == before


def test_a_draw_outside_torch_that_decides_nothing_is_no_obstacle():
    reference = skipping(lambda m: random.uniform(0, 1) < 0.0)
    report = parity.compare(reference, skipping_port(lambda streams: False), normal(3, 4), probes=False)
    assert report.ok, report
    assert report.excused["idle draw"]


@pytest.mark.parametrize("epsilon", [1e-4, 1e-12])
def test_a_reference_that_is_another_function_in_float64_is_never_a_pass(epsilon):
    reference = Torch(
        lambda m, x: F.normalize(x, eps=1e-12) / (x.abs() + (1e-4 if x.dtype is torch.float32 else 1e-12))
    )
    port = Flax(lambda m, x: x / jnp.linalg.norm(x, axis=1, keepdims=True) / (jnp.abs(x) + epsilon))
    assert not parity.compare(reference, port, normal(3, 4), **EVAL).ok


def raising(**fields):
    claim = {"reason": "It has no rows.", "inputs": lambda c: [(2, 4)], "error": RuntimeError, "match": "multiplied"}
    return parity.check(parity.Raises(**claim | fields))


def test_a_claim_that_the_reference_raises_holds_only_for_that_error():
    assert "THE REFERENCE RAISES as claimed" in str(raising(reference=lambda c: nn.Linear(3, 2)))
    assert "AttributeError" in raising(reference=lambda c: nn.Linaer(3, 2)).faults[0].message
    assert "negative dimension" in raising(reference=lambda c: nn.Linear(-3, 2)).faults[0].message


def test_a_claim_that_the_reference_raises_needs_a_type_and_a_message():
    claim = {"reason": "", "reference": lambda c: nn.Tanh(), "inputs": lambda c: []}
    with pytest.raises(TypeError, match="'error' and 'match'"):
        parity.Raises(**claim)
    with pytest.raises(ValueError, match="fits any message"):
        parity.Raises(**claim, error=Exception, match=".*")
