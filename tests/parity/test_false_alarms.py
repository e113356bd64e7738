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
]


def compare_right_port(family, seed, config):
    random.seed(seed)
    torch.manual_seed(seed)
    width, (batch, length) = random.choice([1, 2, 3, 8]), random.choice([(1, 2), (2, 2), (3, 7)])
    reference, port = family(width)
    example = np.random.default_rng(seed).standard_normal((batch, length, width), np.float32)
    with compile_cache(config):
        return parity.compare(
            reference, port, example if seed % 5 else np.ones_like(example), seed=seed, vary_shapes=False
        )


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
