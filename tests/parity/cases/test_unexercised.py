"""Faults that an ordinary example does not exercise. Each is found and located with no options, and its twin passes."""

import math

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
import torch
import torch.nn.functional as F
from flax import nnx
from torch import nn

import parity
from chronax import layers
from tests.parity.kinds import Kind, assert_caught, assert_twin_passes
from tests.twins import Flax, Torch, linear, normal, rngs

X = normal(2, 8, 4)
ONES, PADDED = np.ones((2, 8), np.int64), np.int64([[1] * 8, [1] * 5 + [0] * 3])


def block(reference, port, *args, theirs=dict, ours=dict, says=""):
    """`reference(m, *args)` and `port(m, wrong, *args)` as the submodule `block` of a network."""

    def through(m, *args):
        return m.block(*args)

    return Kind(
        lambda: Torch(through, block=Torch(reference, **theirs())),
        lambda wrong: Flax(through, block=Flax(lambda m, *args: port(m, wrong, *args), **ours(wrong))),
        "block",
        args,
        says=says,
    )


def none(wrong):
    return {}


def with_fc(reference, port, *args, says=""):
    return block(
        reference, port, *args, theirs=lambda: {"fc": nn.Linear(4, 4)}, ours=lambda _: {"fc": linear()}, says=says
    )


def plain(reference, port, *args, says=""):
    return block(reference, port, *args, ours=none, says=says)


def attend(m, x, hidden, fill=-1e9):
    return (m.fc(x) @ x.mT).masked_fill(hidden, fill).softmax(-1) @ x


def attended(m, x, hidden, fill=-1e30):
    return jax.nn.softmax(jnp.where(hidden, fill, m.fc(x) @ x.mT)) @ x


def distances(library, length):
    steps = library.arange(length)
    return steps[:, None] - steps


def outside(library, x, window):
    gaps = distances(library, x.shape[1])
    return (gaps < 0) | (gaps >= window)


def buckets(library, length, farthest):
    gaps = abs(distances(library, length))
    far = 8 + library.log((gaps + (gaps == 0)) / 8.01) / math.log(farthest / 8) * 8
    return library.where(gaps < 8, gaps, library.floor(library.clip(far, 0, 15)))


def future(library, x):
    return distances(library, x.shape[1]) < 0


def labelled_loss(m, wrong, x, labels):
    losses = -jnp.take_along_axis(jax.nn.log_softmax(m.fc(x)), jnp.maximum(labels, 0)[..., None], -1)[..., 0]
    return losses.mean() if wrong else (losses * (labels != -100)).sum() / (labels != -100).sum()


def next_token_loss(m, ids, labels):
    return F.cross_entropy(m.fc(m.embed(ids)).mT, F.pad(labels, (0, 1), value=-100)[:, 1:])


def rotated(library, x, start):
    angles = (start + library.arange(x.shape[1]))[:, None] * library.asarray([1, 0.5, 0.25, 0.125], dtype=x.dtype)
    return x * library.cos(angles)


def remembering(m, x):
    m.past[m.index] = x.detach().mean((0, 1))
    m.index += 1
    return x + m.past.cumsum(0).sum(0)


def with_cache():
    module = Torch(remembering)
    module.register_buffer("past", torch.zeros(6, 4), persistent=False)
    module.register_buffer("index", torch.tensor(0), persistent=False)
    return Torch(lambda m, x: m.block(x), block=module)


def cache_port(wrong):
    def call(m, x):
        m.past[...] = m.past[...].at[m.index[...]].set(jax.lax.stop_gradient(x.mean((0, 1))))
        m.index[...] += not wrong
        return x + m.past[...].cumsum(0).sum(0)

    module = Flax(call, past=nnx.Cache(jnp.zeros((6, 4))), index=nnx.Cache(jnp.array(0)))
    return Flax(lambda m, x: m.block(x), block=module)


def counting(m, x):
    m.calls = getattr(m, "calls", 0) + 1
    return x * m.calls


def counting_port(m, wrong, x):
    m.calls = getattr(m, "calls", 0) + 1
    return x * (min(m.calls, 2) if wrong else m.calls)


def drop_path(m, x):
    return x * x.new_empty(len(x), 1, 1).bernoulli_(0.75) / 0.75 if m.training else x


def dropped_path(m, wrong, x):
    return x if m.deterministic else x * m.streams.bernoulli(0.75, (1 if wrong else len(x), 1, 1)) / 0.75


def constants(**values):
    return {name: layers.Constant(jnp.asarray(value)) for name, value in values.items()}


def clamped(m, x):
    return m.fc(m.norm(x)).clamp(-8, 8)


KINDS = {
    "a mask of ones is ignored": with_fc(
        lambda m, x, mask: attend(m, x, mask[:, None] == 0),
        lambda m, wrong, x, mask: attended(m, x, (mask[:, None] == 0) & (not wrong)),
        X,
        ONES,
        says='domains={"args[1]": "fixed"}',
    ),
    "an additive mask of zeros is ignored": with_fc(
        lambda m, x, mask: (m.fc(x) @ x.mT + mask).softmax(-1) @ x,
        lambda m, wrong, x, mask: jax.nn.softmax(m.fc(x) @ x.mT + mask * (not wrong)) @ x,
        X,
        np.zeros((2, 1, 8), np.float32),
    ),
    "a padding mask that is all false is ignored": with_fc(
        lambda m, x, padding: attend(m, x, padding[:, None], -torch.inf),
        lambda m, wrong, x, padding: attended(m, x, padding[:, None] & (not wrong)),
        X,
        np.zeros((2, 8), bool),
    ),
    "positions are counted through the padding": plain(
        lambda m, x, mask: x * ((mask.cumsum(1) - 1) * mask)[..., None],
        lambda m, wrong, x, mask: x * ((jnp.arange(x.shape[1]) if wrong else mask.cumsum(1) - 1) * mask)[..., None],
        X,
        PADDED,
    ),
    "a wholly masked row is NaN": with_fc(
        lambda m, x, mask: attend(m, x, (mask[:, None] == 0) | future(torch, x)),
        lambda m, wrong, x, mask: attended(m, x, (mask[:, None] == 0) | future(jnp, x), -jnp.inf if wrong else -1e30),
        X,
        PADDED,
    ),
    "a mean over an empty row is not guarded": plain(
        lambda m, x, mask: (x * mask[..., None]).sum(1) / mask.sum(1, keepdim=True).clamp(min=1),
        lambda m, wrong, x, mask: (x * mask[..., None]).sum(1) / jnp.maximum(mask.sum(1, keepdims=True), 1 - wrong),
        X,
        np.float32(ONES),
    ),
    "labels of -100 are not ignored": with_fc(
        lambda m, x, labels: F.cross_entropy(m.fc(x).mT, labels), labelled_loss, X, np.int64(np.abs(X[..., 0] * 2) % 4)
    ),
    "the labels are the tokens, and only the shifted-in -100 is ignored": block(
        next_token_loss,
        lambda m, wrong, ids, labels: labelled_loss(m, wrong, m.embed(ids)[:, :-1], labels[:, 1:]),
        *[np.int64(np.abs(X[..., 0] * 5) % 4)] * 2,
        theirs=lambda: {"embed": nn.Embedding(4, 4), "fc": nn.Linear(4, 4)},
        ours=lambda _: {"embed": nnx.Embed(4, 4, rngs=rngs()), "fc": linear()},
    ),
    "lengths are ignored": plain(
        lambda m, x, lengths: x[torch.arange(len(x)), lengths - 1],
        lambda m, wrong, x, lengths: x[:, -1] if wrong else x[jnp.arange(len(x)), lengths - 1],
        X,
        np.int64([8, 8]),
    ),
    "new tokens are rotated from 0": plain(
        lambda m, x, start: rotated(torch, x, start),
        lambda m, wrong, x, start: rotated(jnp, x, 0 if wrong else start),
        X,
        0,
    )._replace(where="block"),
    "late time steps are not treated apart": plain(
        lambda m, x, t: torch.where(t[:, None, None] > 900, x / 2, x),
        lambda m, wrong, x, t: jnp.where((t[:, None, None] > 900) & (not wrong), x / 2, x),
        X,
        np.int64([30, 12]),
    ),
    "a temperature of 1 is ignored": plain(
        lambda m, x, heat: x / heat, lambda m, wrong, x, heat: x if wrong else x / heat, X, 1.0
    ),
    "an initial state of zeros is ignored": with_fc(
        lambda m, x, state: (m.fc(x[:, 0]) + state).tanh(),
        lambda m, wrong, x, state: jnp.tanh(m.fc(x[:, 0]) + (0 if wrong else state)),
        X,
        np.zeros((2, 4), np.float32),
    ),
    "weights of one are squared": plain(
        lambda m, x, weights: x * weights,
        lambda m, wrong, x, weights: x * weights ** (1 + wrong),
        X,
        np.ones(4, np.float32),
    ),
    "nan_to_num is left out": plain(
        lambda m, x: 2 * x.nan_to_num(), lambda m, wrong, x: 2 * (x if wrong else jnp.nan_to_num(x)), X
    ),
    "a window of 16 is missing": with_fc(
        lambda m, x: attend(m, x, outside(torch, x, 16)),
        lambda m, wrong, x: attended(m, x, future(jnp, x) if wrong else outside(jnp, x, 16)),
        X,
        says="vary_shapes=False",
    ),
    "a window of 16 is one too wide": with_fc(
        lambda m, x: attend(m, x, outside(torch, x, 16)),
        lambda m, wrong, x: attended(m, x, outside(jnp, x, 16 + wrong)),
        X,
    ),
    "a window of 512 is missing": with_fc(
        lambda m, x: attend(m, x, outside(torch, x, 512)),
        lambda m, wrong, x: attended(m, x, future(jnp, x) if wrong else outside(jnp, x, 512)),
        X,
    ),
    "the farthest distance is 64 for 128": plain(
        lambda m, x: buckets(torch, x.shape[1], 128).to(x.dtype) @ x,
        lambda m, wrong, x: buckets(jnp, x.shape[1], 64 if wrong else 128) @ x,
        X[:, :6],
    ),
    "a Python branch on the length is missing": plain(
        lambda m, x: x / 2 if x.shape[1] > 100 else x,
        lambda m, wrong, x: x / 2 if x.shape[1] > 100 and not wrong else x,
        X,
    ),
    "height and width are swapped": plain(
        lambda m, x: x / x.shape[2], lambda m, wrong, x: x / x.shape[3 if wrong else 2], normal(1, 2, 8, 8)
    ),
    "a path is dropped once for the whole batch": block(
        drop_path, dropped_path, X[:1], ours=lambda _: {"streams": rngs(), "deterministic": False}
    ),
    "a frozen norm's weight and bias are never applied": block(
        lambda m, x: x * m.weight + m.bias,
        lambda m, wrong, x: x if wrong else x * m.weight[...] + m.bias[...],
        X,
        theirs=lambda: {"weight": torch.ones(4), "bias": torch.zeros(4)},
        ours=lambda _: constants(weight=np.ones(4), bias=np.zeros(4)),
    ),
    "a warm-up in a stored counter never ends": block(
        lambda m, x: x * torch.where(m.step < 1000, 0.5, 1.0),
        lambda m, wrong, x: x * jnp.where((m.step[...] < 1000) | wrong, 0.5, 1.0),
        X,
        theirs=lambda: {"step": torch.tensor(0)},
        ours=lambda _: constants(step=0),
    ),
    "a clamp after a norm is left out": block(
        clamped,
        lambda m, wrong, x: m.fc(m.norm(x)) if wrong else jnp.clip(m.fc(m.norm(x)), -8, 8),
        X,
        theirs=lambda: {"norm": nn.LayerNorm(4), "fc": nn.Linear(4, 4)},
        ours=lambda _: {"norm": layers.LayerNorm(4), "fc": linear()},
    ),
    "only the port has a clamp": block(
        lambda m, x: m.fc(m.norm(x)),
        lambda m, wrong, x: jnp.clip(m.fc(m.norm(x)), -65504, 65504) if wrong else m.fc(m.norm(x)),
        X,
        theirs=lambda: {"norm": nn.LayerNorm(4), "fc": nn.Linear(4, 4)},
        ours=lambda _: {"norm": layers.LayerNorm(4), "fc": linear()},
    ),
    "a cache's index never advances": Kind(with_cache, cache_port, "block", (X,), says="over 3 calls"),
    "a count in an attribute stops at 2": plain(counting, counting_port, X),
    "probabilities, which must stay between 0 and 1": plain(
        lambda m, p: p.log() - (-p).log1p(),
        lambda m, wrong, p: jnp.log(p / (1 - p)) + 1e-6 * wrong,
        np.float32(jax.nn.sigmoid(X)),
    ),
    "a Cholesky factor, whose input must stay symmetric": plain(
        lambda m, a: torch.linalg.cholesky(a),
        lambda m, wrong, a: jnp.linalg.cholesky(a + wrong * 1e-6 * jnp.eye(len(a))),
        X[0].T @ X[0] + np.eye(4, dtype=np.float32),
    ),
}


@pytest.mark.parametrize("kind", KINDS.values(), ids=KINDS)
def test_the_faulty_port_has_one_fault(kind):
    assert_caught(kind)


@pytest.mark.parametrize("kind", KINDS.values(), ids=KINDS)
def test_its_twin_passes(kind):
    assert_twin_passes(kind)


@pytest.mark.parametrize("wrong", [False, True])
@pytest.mark.parametrize("pair", ["ab", "ac", "db", "cd"])
def test_each_pair_of_flags_runs(pair, wrong):
    def factor(c):
        return 2 + (wrong and c[pair[0]] and not c[pair[1]])

    declaration = parity.Port(
        configs=parity.options(**dict.fromkeys("abcd", (False, True))),
        reference=lambda c: Torch(lambda m, x: 2 * x),
        port=lambda c, rngs: Torch(lambda m, x: factor(c) * x),
        inputs=lambda c: [parity.integers(2, high=9, low=1, dtype=float)],
    )
    assert parity.check(declaration).ok != wrong


def warmed_up(step):
    return min((step + 1) / 50, max(0, (400 - step) / 350))


SCHEDULES = {
    "right": (lambda step: 0.01 * jnp.minimum((step + 1) / 50, jnp.maximum(0, (400 - step) / 350)), True),
    "it never decays": (lambda step: 0.01 * jnp.minimum((step + 1) / 50, 1), False),
    "it goes below zero": (lambda step: 0.01 * jnp.minimum((step + 1) / 50, (400 - step) / 350), False),
    "it ends a step late": (
        lambda step: 0.01 * jnp.minimum((step + 1) / 50, jnp.maximum(0, (401 - step) / 351)),
        False,
    ),
}


@pytest.mark.parametrize(("schedule", "ok"), SCHEDULES.values(), ids=SCHEDULES)
def test_a_schedule_is_compared_over_its_whole_length(schedule, ok):
    def factory(parameters):
        return torch.optim.lr_scheduler.LambdaLR(torch.optim.AdamW(parameters, 0.01), warmed_up)

    optimizers = factory, optax.adamw(schedule, weight_decay=0.01)
    report = parity.compare(nn.Linear(4, 4), linear(), X, optimizers=optimizers, probes=False)
    assert (report.ok, "schedules differ" in str(report)) == (ok, not ok), report


def test_a_schedule_that_only_optax_has_is_seen():
    optimizers = lambda p: torch.optim.SGD(p, 0.01), optax.sgd(optax.piecewise_constant_schedule(0.01, {300: 0.1}))
    assert "schedules differ" in str(parity.compare(nn.Linear(4, 4), linear(), X, optimizers=optimizers, probes=False))
