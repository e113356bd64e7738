"""Right ports, written as users write them, pass with no options."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import torch
import torch.nn.functional as F
from flax import nnx
from jax.random import bernoulli
from torch import nn

import parity
from chronax import layers
from examples.transformer_layer import EncoderLayer
from tests.twins import Flax, Torch, linear, normal, rngs


def passes(reference, port, *args, **options):
    report = parity.compare(reference, port, *args, **options)
    assert report.ok, report
    return report


def test_stock_attention_does_not_hide_a_small_fault_behind_its_float32_softmax():
    reference = nn.TransformerEncoderLayer(8, 2, 16, batch_first=True)
    port = EncoderLayer(8, 2, 16, 0.0, rngs=rngs())
    port.norm2.epsilon = 1.01e-5
    report = parity.compare(reference, port, normal(2, 5, 8), modes=["eval"], probes=False)
    assert report.first_divergence == "norm2"
    assert "The port casts to float32 in self_attn" in str(report)


@pytest.mark.parametrize("skew", [0, 1])
def test_a_custom_derivative_in_float32_is_judged_in_float64_by_its_own_rule(skew):
    @jax.custom_jvp
    def sine(x, times):
        return jnp.sin(times * x)

    sine.defjvps(lambda t, y, x, times: (t + skew * t / 4096 / 4096) * times * jnp.cos(times * x), None)
    port = Flax(lambda m, x: sine(x.astype(jnp.float32), jnp.int32(2)).astype(x.dtype))
    report = parity.compare(Torch(lambda m, x: torch.sin(2 * x)), port, normal(2, 3), modes=["eval"], probes=False)
    assert report.ok == (skew == 0), report
    assert report.ok or "gradient" in str(report)


@pytest.mark.parametrize("shape", [(2, 3, 6, 5), (2, 3, 3, 3)])
def test_resnet_block_with_its_channels_last(shape):
    def block(relu):
        return lambda m, x: relu(x + m.bn2(m.conv2(relu(m.bn1(m.conv1(x))))))

    reference = Torch(
        block(torch.relu),
        **{f"conv{n}": nn.Conv2d(3, 3, 3, padding=1, bias=False) for n in (1, 2)},
        **{f"bn{n}": nn.BatchNorm2d(3) for n in (1, 2)},
    )
    port = Flax(
        block(nnx.relu),
        **{f"conv{n}": nnx.Conv(3, 3, (3, 3), padding=1, use_bias=False, rngs=rngs()) for n in (1, 2)},
        **{f"bn{n}": layers.BatchNorm(3) for n in (1, 2)},
    )
    assert "takes its channels last" in str(passes(reference, port, normal(*shape)))


def test_two_layer_bidirectional_gru():
    options = {"num_layers": 2, "bidirectional": True, "dropout": 0.2}
    passes(nn.GRU(3, 2, batch_first=True, **options), layers.GRU(3, 2, **options, rngs=rngs()), normal(4, 4, 3))


def test_stock_rnn():
    reference = Torch(lambda m, x: m.rnn(x)[0], rnn=nn.LSTM(3, 4, batch_first=True))
    passes(reference, Flax(lambda m, x: m.rnn(x), rnn=nnx.RNN(nnx.LSTMCell(3, 4, rngs=rngs()))), normal(2, 5, 3))


def scanned(gelu):
    def block(m, x):
        return x + m.drop(gelu(m.fc(x)))

    @nnx.split_rngs(splits=3)
    @nnx.vmap
    def stack(streams):
        return Flax(block, fc=nnx.Linear(4, 4, rngs=streams), drop=nnx.Dropout(0.2, rngs=streams))

    step = nnx.scan(lambda x, layer: layer(x), out_axes=nnx.Carry)
    blocks = [
        Torch(lambda m, x: x + m.drop(F.gelu(m.fc(x))), fc=nn.Linear(4, 4), drop=nn.Dropout(0.2)) for _ in range(3)
    ]
    return Torch(lambda m, x: m.layers(x), layers=nn.Sequential(*blocks)), Flax(
        lambda m, x: step(x, m.layers), layers=stack(rngs())
    )


def test_layers_stacked_for_a_scan_are_compared_one_by_one():
    report = passes(*scanned(layers.activation("gelu")), normal(2, 4), vary_shapes=False)
    assert {"layers.0.fc", "layers.2.drop"} <= {layer.name for layer in report.layers}
    assert parity.compare(*scanned(nnx.gelu), normal(2, 4), probes=False).first_divergence == "layers.0"


def call_block(m, x):
    return m(x)


@pytest.mark.parametrize("transform", [nnx.remat, nnx.jit])
def test_layers_and_draws_under_a_transform(transform):
    def block(m, x):
        return m.drop(m.fc(x))

    call = transform(call_block)
    reference = Torch(lambda m, x: m.block(x), block=Torch(block, fc=nn.Linear(4, 4), drop=nn.Dropout(0.5)))
    port = Flax(lambda m, x: call(m.block, x), block=Flax(block, fc=linear(), drop=nnx.Dropout(0.5, rngs=rngs())))
    untouched, x = nnx.clone(port), normal(3, 4)
    np.testing.assert_array_equal(port(x), untouched(x))  # the transform's cache is now warm
    assert not passes(reference, port, x, probes=False).not_compared
    np.testing.assert_array_equal(port(x), untouched(x))


inner_jit = jax.jit(lambda key, x: jax.random.bernoulli(key, 0.75, x.shape))
MASKS = {
    "imported by name": lambda streams, x: bernoulli(streams(), 0.75, x.shape),
    "method of Rngs": lambda streams, x: streams.bernoulli(0.75, x.shape),
    "inner jit": lambda streams, x: inner_jit(streams(), x),
    "what to drop": lambda streams, x: ~bernoulli(streams(), 0.25, x.shape),
    "uniform below": lambda streams, x: streams.uniform(x.shape) < 0.75,
    "uniform above": lambda streams, x: streams.uniform(x.shape) >= 0.25,
    "other axis order": lambda streams, x: bernoulli(streams(), 0.75, x.shape).transpose(2, 0, 1),
    "under vmap": lambda streams, x: jax.vmap(lambda k: bernoulli(k, 0.75, (3, 3)))(jax.random.split(streams(), 3)),
    "in a loop": lambda streams, x: jax.lax.map(lambda k: bernoulli(k, 0.75, (3, 3)), jax.random.split(streams(), 3)),
}


@pytest.mark.parametrize("mask", MASKS.values(), ids=MASKS)
def test_any_spelling_of_a_draw(mask):
    port = Flax(lambda m, x: x * mask(m.streams, x) / 0.75, streams=rngs())
    passes(nn.Dropout(0.25), port, normal(3, 3, 3), modes=["train"], probes=False)


def test_normal_uniform_and_integer_draws_and_a_permutation():
    def reference(m, x):
        return (x + torch.randn_like(x) * (2 * torch.rand(4) - 1))[torch.randint(1, 3, (5,))][:, torch.randperm(4)]

    def port(m, x):
        noisy = x + m.streams.normal(x.shape) * m.streams.uniform((4,), minval=-1)
        return noisy[m.streams.randint((5,), 1, 3)][:, m.streams.permutation(4)]

    passes(Torch(reference), Flax(port, streams=rngs()), normal(3, 4), probes=False)


FALSE_ALARMS = {
    "top-k on exact ties": (
        lambda m, x: x.cumsum(-1).gather(-1, x.topk(5).indices),
        lambda m, x: jnp.take_along_axis(x.cumsum(-1), jax.lax.top_k(x, 5)[1], -1),
    ),
    "top-k by sorting": (
        lambda m, x: x.cumsum(-1).gather(-1, x.topk(5).indices),
        lambda m, x: jnp.take_along_axis(x.cumsum(-1), jnp.argsort(x)[..., :-6:-1], -1),
    ),
    "abs and clamp at zero": (lambda m, x: x.abs() + x.clamp(min=0), lambda m, x: jnp.abs(x) + jnp.clip(x, 0)),
    "max on ties": (lambda m, x: x.max(-1).values, lambda m, x: x.max(-1)),
    "softplus": (lambda m, x: F.softplus(x + 15), lambda m, x: jax.nn.softplus(x + 15)),
    "denormal results": (lambda m, x: (-90 - x.tanh()).exp(), lambda m, x: jnp.exp(-90 - jnp.tanh(x))),
}


@pytest.mark.parametrize(("reference", "port"), FALSE_ALARMS.values(), ids=FALSE_ALARMS)
def test_known_false_alarms(reference, port):
    report = passes(Torch(reference), Flax(port), normal(2, 96), modes=["eval"], vary_shapes=False)
    assert not any("tie" in reason for reason in report.set_aside)


def test_a_gradient_that_is_truly_zero_is_no_alarm_and_its_weight_is_reported():
    reference = Torch(lambda m, x: (x @ m.key(x).mT).softmax(-1), key=nn.Linear(4, 4))
    port = Flax(lambda m, x: nnx.softmax(x @ m.key(x).mT), key=linear())
    assert passes(reference, port, normal(2, 3, 4), modes=["eval"]).idle_weights == ["key.bias"]


def test_nested_and_integer_inputs_and_outputs():
    def reference(m, batch, scale):
        hidden = m.embed(batch["ids"]) * batch["mask"][..., None] * scale + batch["extra"][0]
        return {"hidden": (hidden, None), "best": hidden.sum(-1).argmax(-1), "count": batch["ids"].sum()}

    batch = {"ids": torch.tensor([[1, 2, 3]]), "mask": np.array([[1.0, 1, 0]]), "extra": [jnp.asarray(normal(1, 3, 4))]}
    report = passes(
        Torch(reference, embed=nn.Embedding(9, 4)), Flax(reference, embed=nnx.Embed(9, 4, rngs=rngs())), batch, 2
    )
    assert not report.unreached


def test_modules_called_twice_or_never():
    def twice(m, x):
        return m.fc(m.fc(x))

    reference = Torch(twice, fc=nn.Linear(4, 4), spare=nn.Linear(4, 4))
    report = passes(reference, Flax(twice, fc=linear(), spare=linear()), normal(2, 4), probes=False)
    assert report.not_compared == {"spare": "never called"}
    assert report.idle_weights == ["spare.weight", "spare.bias"]


def test_a_layer_that_draws_its_boundary_elsewhere_is_listed():
    reference = Torch(lambda m, x: m.block(x), block=Torch(lambda m, x: x + m.fc(x), fc=nn.Linear(4, 4)))
    port = Flax(lambda m, x: x + m.block(x), block=Flax(lambda m, x: m.fc(x), fc=linear()))
    assert list(passes(reference, port, normal(2, 4), modes=["eval"]).not_compared) == ["block"]


def test_inputs_that_must_be_positive():
    report = passes(Torch(lambda m, x: x.log()), Flax(lambda m, x: jnp.log(x)), np.abs(normal(2, 4)), modes=["eval"])
    assert not report.set_aside


def test_complex_weights():
    weight = nn.Parameter(torch.randn(3, dtype=torch.complex64))
    reference = Torch(lambda m, x: torch.fft.irfft(torch.fft.rfft(x) * m.weight), weight=weight)
    port = Flax(lambda m, x: jnp.fft.irfft(jnp.fft.rfft(x) * m.weight[...]), weight=nnx.Param(jnp.ones(3, "c8")))
    passes(reference, port, normal(2, 4), probes=False)


def test_batch_norm_on_an_example_of_one_sample():
    assert passes(nn.BatchNorm1d(4), layers.BatchNorm(4), normal(1, 4), vary_shapes=False).judged >= 18


def test_many_square_masks_in_another_axis_order():
    def stack(module, dropout, dense, turn):
        parts = {f"drop{n}": dropout(n) for n in range(8)} | {f"fc{n}": dense() for n in range(8)}

        def call(m, x):
            for n in range(8):
                x = x + getattr(m, f"fc{n}")(turn(getattr(m, f"drop{n}")(turn(x))))
            return x

        return module(call, **parts)

    reference = stack(Torch, lambda n: nn.Dropout(0.25), lambda: nn.Linear(4, 4), lambda x: x.mT)
    port = stack(Flax, lambda n: nnx.Dropout(0.25, rngs=rngs(n)), linear, lambda x: x)
    passes(reference, port, normal(4, 4), modes=["train"], probes=False)
