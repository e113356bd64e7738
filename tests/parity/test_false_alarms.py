"""Right ports of every size pass, whatever the seed. `PARITY_COMPARISONS=1000` runs the long sweep."""

import os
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
from chronax import informer_layers, layers
from chronax_reference import informer
from parity.plugin.compile_cache import compile_cache
from tests.twins import Flax, Torch, linear, rngs


def mlp(width):
    name = random.choice(["relu", "gelu", "silu", "elu", "tanh", "sigmoid", "softplus", "leaky_relu"])
    ours = layers.activation(name) if name == "gelu" else getattr(jax.nn, name)

    def call(activation):
        return lambda m, x: m.norm(x + m.b(m.drop(activation(m.a(x)))))

    theirs = {"a": nn.Linear(width, 3), "b": nn.Linear(3, width), "norm": nn.LayerNorm(width), "drop": nn.Dropout(0.1)}
    norm = nnx.LayerNorm(width, epsilon=1e-5, use_fast_variance=False, rngs=rngs())
    parts = {"a": linear(width, 3), "b": linear(3, width), "norm": norm, "drop": nnx.Dropout(0.1, rngs=rngs())}
    return Torch(call(getattr(F, name)), **theirs), Flax(call(ours), **parts)


def saturated_softmax(width):
    def call(softmax):
        return lambda m, x: softmax(100 * m.query(x) @ m.key(x).mT, -1) @ m.value(x)

    names = ("query", "key", "value")
    reference = Torch(call(torch.softmax), **{name: nn.Linear(width, width) for name in names})
    return reference, Flax(call(jax.nn.softmax), **{name: linear(width, width) for name in names})


def stock_attention(width):
    reference = Torch(lambda m, x: m.attend(x, x, x)[0], attend=nn.MultiheadAttention(width, 1, batch_first=True))
    return reference, Flax(lambda m, x: m.attend(x), attend=nnx.MultiHeadAttention(1, width, decode=False, rngs=rngs()))


def convolution_and_pooling(width):
    reference = Torch(
        lambda m, x: F.max_pool1d(m.norm(m.conv(x.mT)).relu(), 3, 2, 1).mT,
        conv=nn.Conv1d(width, 2, 3, padding=1),
        norm=nn.BatchNorm1d(2),
    )
    port = Flax(
        lambda m, x: nnx.max_pool(nnx.relu(m.norm(m.conv(x))), (3,), (2,), [(1, 1)]),
        conv=nnx.Conv(width, 2, 3, padding=1, rngs=rngs()),
        norm=layers.BatchNorm(2),
    )
    return reference, port


def recurrent(width):
    name = random.choice(["LSTM", "GRU", "RNN"])
    return getattr(nn, name)(width, 2, batch_first=True), getattr(layers, name)(width, 2, rngs=rngs())


def exact_ties(width):
    """The ReLU makes many scores exactly zero."""

    def reference(m, x):
        return m.fc(x).cumsum(1).gather(1, m.fc(x).relu().topk(2, 1).indices) + x.amax(1, keepdim=True).abs()

    def port(m, x):
        picked = jax.lax.top_k(nnx.relu(m.fc(x)).mT, 2)[1].mT
        return jnp.take_along_axis(m.fc(x).cumsum(1), picked, 1) + jnp.abs(x.max(1, keepdims=True))

    return Torch(reference, fc=nn.Linear(width, width)), Flax(port, fc=linear(width, width))


def window_scaling(width):
    def reference(m, x):
        centred = x - x.median(1, keepdim=True).values
        return m.fc(centred / (x.var(1, correction=0, keepdim=True) + 1e-5).sqrt())

    def port(m, x):
        centred = x - jnp.sort(x, 1)[:, (x.shape[1] - 1) // 2, None]
        return m.fc(centred / jnp.sqrt(x.var(1, keepdims=True) + 1e-5))

    return Torch(reference, fc=nn.Linear(width, 1)), Flax(port, fc=linear(width, 1))


def group_and_rms_norms(width):
    reference = Torch(lambda m, x: m.rms(m.group(x.mT).mT), group=nn.GroupNorm(1, width), rms=nn.RMSNorm(width, 1e-6))
    group = nnx.GroupNorm(width, 1, epsilon=1e-5, use_fast_variance=False, rngs=rngs())
    return reference, Flax(lambda m, x: m.rms(m.group(x)), group=group, rms=nnx.RMSNorm(width, rngs=rngs()))


def sparse_attention(width):
    options = {"hidden_size": width, "n_head": random.choice([1, width]), "factor": 1, "mask_flag": width % 2 == 0}
    reference = Torch(lambda m, x: m.attend(x, x, x), attend=informer.AttentionLayer(**options))
    attend = informer_layers.AttentionLayer(**options, rngs=rngs())
    return reference, Flax(lambda m, x: m.attend(x, x, x, sample_key=m.streams()), attend=attend, streams=rngs())


def padding(x):
    """Ones where there is a token: all of them, or all but some on one side."""
    batch, length, _ = x.shape
    keeps = np.arange(length) < np.array([length, *(random.randint(1, length) for _ in range(batch - 1))])[:, None]
    return random.choice([np.ones_like(keeps), keeps, keeps[:, ::-1].copy()])


def masked_attention(width):
    """The two sides hide a position in different ways, which give different values for a wholly masked row."""
    theirs = random.choice(
        [
            lambda q, k, v, keeps: F.scaled_dot_product_attention(q, k, v, keeps),
            lambda q, k, v, keeps: (q @ k.mT / width**0.5).masked_fill(~keeps, -torch.inf).softmax(-1) @ v,
            lambda q, k, v, keeps: (
                (q @ k.mT / width**0.5).masked_fill(~keeps, torch.finfo(q.dtype).min).softmax(-1) @ v
            ),
        ]
    )
    fill, dtype = random.choice([-1e30, np.finfo(np.float32).min]), random.choice([np.bool_, np.int64, np.float32])

    def port(m, x, mask):
        return jax.nn.softmax(jnp.where(mask[:, None] > 0, m.q(x) @ m.k(x).mT / width**0.5, fill)) @ m.v(x)

    reference = Torch(
        lambda m, x, mask: theirs(m.q(x), m.k(x), m.v(x), mask[:, None] > 0),
        **{name: nn.Linear(width, width) for name in "qkv"},
    )
    return (
        reference,
        Flax(port, **{name: linear(width, width) for name in "qkv"}),
        lambda x: [x, padding(x).astype(dtype)],
    )


def decoder_on_left_padding(width):
    def reference(m, ids, mask):
        x = m.embed(ids) + m.place((mask.cumsum(1) - 1).clamp(min=0))
        keeps = mask[:, None].bool() & torch.ones(ids.shape[1], ids.shape[1], dtype=torch.bool).tril()
        return m.head(x + F.scaled_dot_product_attention(m.q(x), x, x, keeps))

    def port(m, ids, mask):
        x = m.embed(ids) + m.place(jnp.maximum(mask.cumsum(1) - 1, 0))
        keeps = (mask[:, None] > 0) & jnp.tri(ids.shape[1], dtype=bool)
        return m.head(x + jax.nn.softmax(jnp.where(keeps, m.q(x) @ x.mT / width**0.5, -1e30)) @ x)

    def args(x):
        return [np.reshape(random.choices(range(11), k=x[..., 0].size), x.shape[:2]), padding(x).astype(np.int64)]

    theirs = {"embed": nn.Embedding(11, width), "place": nn.Embedding(16, width), "q": nn.Linear(width, width)}
    ours = {"embed": nnx.Embed(11, width, rngs=rngs()), "place": nnx.Embed(16, width, rngs=rngs())}
    ported = Flax(port, **ours, q=linear(width, width), head=linear(width, 11))
    return Torch(reference, **theirs, head=nn.Linear(width, 11)), ported, args


def loss_with_ignored_labels(width):
    smoothing = random.choice([0, 0.1])

    def reference(m, x, labels):
        return F.cross_entropy(m.fc(x).flatten(0, 1), labels.flatten(), label_smoothing=smoothing)

    def port(m, x, labels):
        targets = (1 - smoothing) * jax.nn.one_hot(labels, 5) + smoothing / 5
        counted = labels != -100
        return -jnp.where(counted, (targets * jax.nn.log_softmax(m.fc(x))).sum(-1), 0).sum() / counted.sum()

    def args(x):
        labels = np.reshape(random.choices(range(5), k=x[..., 0].size), x.shape[:2])
        return [x, np.where(padding(x), labels, -100)]

    return Torch(reference, fc=nn.Linear(width, 5)), Flax(port, fc=linear(width, 5)), args


def stateful(width):
    """A running mean that moves in both modes, with a counter that corrects its bias."""
    persistent = random.choice([False, True])

    def reference(m, x):
        m.calls += 1
        m.mean.lerp_(m.fc(x).detach().mean((0, 1)), 0.25)
        return m.fc(x) - m.mean / (1 - 0.75**m.calls)

    def port(m, x):
        m.calls[...] += 1
        m.mean[...] += 0.25 * (jax.lax.stop_gradient(m.fc(x)).mean((0, 1)) - m.mean[...])
        return m.fc(x) - m.mean[...] / (1 - 0.75 ** m.calls[...])

    module, kind = Torch(reference, fc=nn.Linear(width, 2)), nnx.BatchStat if persistent else nnx.Cache
    module.register_buffer("calls", torch.zeros(()), persistent)
    module.register_buffer("mean", torch.zeros(2), persistent)
    return module, Flax(port, fc=linear(width, 2), calls=kind(jnp.zeros(())), mean=kind(jnp.zeros(2)))


FAMILIES = [
    mlp,
    saturated_softmax,
    stock_attention,
    convolution_and_pooling,
    recurrent,
    exact_ties,
    window_scaling,
    group_and_rms_norms,
    sparse_attention,
    masked_attention,
    decoder_on_left_padding,
    loss_with_ignored_labels,
    stateful,
]


def compare_right_port(family, seed, config):
    random.seed(seed)
    torch.manual_seed(seed)
    width, (batch, length) = random.choice([1, 2, 3, 8]), random.choice([(1, 2), (2, 2), (3, 7)])
    reference, port, *more = family(width)
    example = np.random.default_rng(seed).standard_normal((batch, length, width), np.float32)
    example = example if seed % 5 else np.ones_like(example)
    with compile_cache(config):
        args = more[0](example) if more else [example]
        return parity.compare(reference, port, *args, seed=seed, vary_shapes=seed % 7 == 0)


@pytest.mark.parametrize("seed", range(int(os.environ.get("PARITY_COMPARISONS", len(FAMILIES)))))
def test_right_port_passes(seed, pytestconfig):
    report = compare_right_port(FAMILIES[seed % len(FAMILIES)], seed, pytestconfig)
    assert report.ok, str(report)


ROUNDED_TWICE = {
    "before an RMS norm of width 1": (group_and_rms_norms, 160),
    "before an RMS norm of width 1, on another example": (group_and_rms_norms, 178),
    "in a softmax of scores near 1e9": (saturated_softmax, 451),
}


@pytest.mark.parametrize(("family", "seed"), ROUNDED_TWICE.values(), ids=ROUNDED_TWICE)
def test_xla_may_round_one_value_in_two_ways(family, seed, pytestconfig):
    report = compare_right_port(family, seed, pytestconfig)
    assert report.ok, str(report)


CANCELLING = {"of a saturated loss": (loss_with_ignored_labels, 115), "of an ELU far below zero": (mlp, 208)}


@pytest.mark.parametrize(("family", "seed"), CANCELLING.values(), ids=CANCELLING)
def test_a_gradient_may_be_all_rounding(family, seed, pytestconfig):
    report = compare_right_port(family, seed, pytestconfig)
    assert report.ok, str(report)
