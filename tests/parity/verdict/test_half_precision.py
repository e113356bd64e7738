"""The half-precision verdict, on wrong ports and on right ones."""

import os

import flax.linen as linen
import jax
import jax.numpy as jnp
import numpy as np
import pytest
import torch
from flax import nnx
from torch import nn
from torch.nn import functional

import parity
from parity.core.report import Status
from tests.parity.kinds import EVAL, QUICK
from tests.twins import Flax, Torch, linear, normal, rngs

BF16, F32 = jnp.bfloat16, jnp.float32


def example(dtype, *shape):
    return torch.tensor(normal(*shape or (2, 5, 8))).to(dtype)


def rms(x, upcast):
    wide = x.astype(F32) if upcast else x
    return (wide * jax.lax.rsqrt(jnp.mean(wide * wide, -1, keepdims=True) + 1e-6)).astype(x.dtype)


def torch_rms(m, x):
    return (x.float() * torch.rsqrt(x.float().pow(2).mean(-1, keepdim=True) + 1e-6)).to(x.dtype)


def running_sum(x, upcast):
    start = jnp.zeros(x[:, 0].shape, F32 if upcast else x.dtype)
    return jax.lax.scan(lambda total, row: (total + row.astype(total.dtype), None), start, abs(x).swapaxes(0, 1))[
        0
    ].astype(x.dtype)


def waves(x, upcast):
    return x * jnp.cos(jnp.arange(x.shape[1]).astype(F32 if upcast else x.dtype)[:, None]).astype(x.dtype)


# The reference, the port with or without its upcast, and the type.
UPCASTS = {
    "softmax": (
        lambda m, x: x.softmax(-1, dtype=torch.float32).to(x.dtype),
        lambda x, upcast: jax.nn.softmax(x.astype(F32) if upcast else x).astype(x.dtype),
        torch.bfloat16,
    ),
    "norm": (torch_rms, rms, torch.bfloat16),
    "norm in float16": (torch_rms, rms, torch.float16),
    "fused norm, which overflows from 256": (lambda m, x: functional.rms_norm(x, (8,), eps=1e-6), rms, torch.float16),
    "long sum": (lambda m, x: x.abs().sum(1), running_sum, torch.bfloat16),
    "positions": (lambda m, x: x * torch.arange(x.shape[1]).float().cos()[:, None].to(x.dtype), waves, torch.bfloat16),
}


@pytest.mark.parametrize("name", UPCASTS)
def test_a_missing_upcast_is_one_fault_and_its_twin_passes(name):
    theirs, ours, dtype = UPCASTS[name]

    def check(upcast):
        port = Flax(lambda m, x: ours(x, upcast))
        return parity.compare(Torch(theirs), port, example(dtype), modes=["eval"], vary_shapes=[1], gradients=False)

    (fault,) = check(upcast=False).faults
    assert str(dtype).removeprefix("torch.") in fault.message
    assert fault.source.startswith("test_half_precision.py")
    right = check(upcast=True)
    assert right.ok, right


def test_lengths_go_past_the_whole_numbers_of_float16():
    def port(m, x):
        return x + (jnp.arange(x.shape[1]).astype(x.dtype) % 2)[:, None]

    reference = Torch(lambda m, x: x + (torch.arange(x.shape[1]) % 2)[:, None])
    (fault,) = parity.compare(reference, Flax(port), example(torch.float16), modes=["eval"], vary_shapes=[1]).faults
    assert "2100" in fault.seen


def product(factor):
    reference = Torch(lambda m, x: (x.bfloat16() @ m.w.bfloat16()).float(), w=nn.Parameter(torch.randn(8, 8)))
    port = Flax(
        lambda m, x: factor * (x.astype(BF16) @ m.w[...].astype(BF16)).astype(F32), w=nnx.Param(jnp.ones((8, 8)))
    )
    return parity.compare(reference, port, example(torch.float32), **EVAL)


def test_both_sides_may_cast_for_a_product():
    report = product(1.0)
    assert report.ok, report
    assert "in bfloat16" in str(report).splitlines()[0]


def test_the_mathematics_is_still_checked_in_float64():
    assert product(1 + 1e-9).faults[0].seen.startswith("float64")


class Autocast(nn.Linear):
    def forward(self, x):
        with torch.autocast("cpu", torch.bfloat16):
            return super().forward(x)


def test_autocast_starts_the_verdict():
    report = parity.compare(Autocast(8, 8), linear(8, 8, dtype=BF16), example(torch.float32), **EVAL)
    assert report.ok, report
    assert report.worst["bfloat16"] > 1e-4


def test_the_headline_says_if_the_port_stays_in_float32():
    report = parity.compare(nn.Linear(8, 8).bfloat16(), linear(8, 8), example(torch.bfloat16), **QUICK)
    assert report.ok, report
    assert "in float32 beside the reference's bfloat16" in str(report)


LOWER = {
    "its activations": lambda: (linear(8, 8, dtype=BF16), {}),
    "its weights": lambda: (linear(8, 8, param_dtype=BF16), {}),
    "its converter": lambda: (
        lambda w, x: x @ w["weight"].T + w["bias"],
        {"convert": lambda state: {key: value.astype(BF16) for key, value in state.items()}},
    ),
}


@pytest.mark.parametrize("name", LOWER)
def test_less_precision_than_the_reference_is_one_fault_that_names_the_option(name):
    port, options = LOWER[name]()
    (fault,) = parity.compare(nn.Linear(8, 8), port, example(torch.float32), **options).faults
    assert "the mathematics agrees" in fault.message
    assert 'precision="bfloat16"' in fault.message
    asked = parity.compare(nn.Linear(8, 8), port, example(torch.float32), precision="bfloat16", **options, **EVAL)
    assert asked.ok, asked


def test_less_precision_says_if_the_mathematics_differs_too():
    port = Flax(lambda m, x: jnp.tanh(x.astype(BF16)))
    (fault,) = parity.compare(Torch(lambda m, x: x.sigmoid()), port, example(torch.float32)).faults
    assert "the mathematics differs too" in fault.message


def test_a_precision_that_contradicts_the_reference_is_refused():
    with pytest.raises(TypeError, match="precision is float16, but the reference works in bfloat16"):
        parity.compare(nn.Linear(8, 8).bfloat16(), linear(8, 8), example(torch.bfloat16), precision="float16")
    with pytest.raises(ValueError, match='must be "bfloat16" or "float16", got \'int8\''):
        parity.compare(nn.Linear(8, 8), linear(8, 8), example(torch.float32), precision="int8")


@pytest.mark.parametrize(("bits", "status"), [(7, Status.PARITY), (3, Status.MISMATCH)])
def test_the_allowance_from_both_sides(bits, status):
    """The port rounds its result to this many bits, but only when it runs in half precision."""

    def port(m, x):
        return jax.lax.reduce_precision(jnp.tanh(x), 8, bits - 1) if x.dtype == BF16 else jnp.tanh(x)

    assert parity.compare(Torch(lambda m, x: x.tanh()), Flax(port), example(torch.bfloat16), **QUICK).status is status


def test_a_reference_that_is_itself_far_off_is_not_a_pass():
    reference, port = Torch(lambda m, x: (x + 3000) - 3000), Flax(lambda m, x: (x + 3000) - 3000)
    assert parity.compare(reference, port, example(torch.bfloat16), **QUICK).status is Status.UNCHECKED


class Encoder(linen.Module):
    width: int

    @linen.compact
    def __call__(self, x):
        def norm(name):
            return linen.LayerNorm(1e-5, use_fast_variance=False, name=name)

        x = norm("norm1")(x + linen.MultiHeadDotProductAttention(2, name="self_attn")(x))
        hidden = jax.nn.gelu(linen.Dense(2 * self.width, name="linear1")(x), approximate=False)
        return norm("norm2")(x + linen.Dense(self.width, name="linear2")(hidden))


def mlp(width, theirs, ours):
    reference = nn.Sequential(nn.Linear(width, 3 * width), theirs, nn.Dropout(0.2), nn.Linear(3 * width, width))
    return reference, nnx.Sequential(
        linear(width, 3 * width), ours, nnx.Dropout(0.2, rngs=rngs()), linear(3 * width, width)
    )


def convolution(width):
    reference = Torch(lambda m, x: m.conv(x.mT).relu().mean(-1), conv=nn.Conv1d(width, 4, 3, padding=1))
    return reference, Flax(lambda m, x: jax.nn.relu(m.conv(x)).mean(1), conv=nnx.Conv(width, 4, 3, rngs=rngs()))


def routed(library, m, x):
    scores, chosen = (torch.topk if library is torch else jax.lax.top_k)(m.gate(x), 2)
    take = torch.take_along_dim if library is torch else jnp.take_along_axis
    return (library.tanh(scores) * take(m.experts(x), chosen, -1)).sum(-1)


def headed(width, theirs, ours):
    return Torch(lambda m, x: theirs(m.fc(x)), fc=nn.Linear(width, 6)), Flax(
        lambda m, x: ours(m.fc(x)), fc=linear(width, 6)
    )


FAMILIES = {
    "GELU": lambda width: mlp(width, nn.GELU("tanh"), jax.nn.gelu),
    "SiLU": lambda width: mlp(width, nn.SiLU(), jax.nn.silu),
    "encoder": lambda width: (
        nn.TransformerEncoderLayer(width, 2, 2 * width, 0, "gelu", batch_first=True),
        Encoder(width),
    ),
    "convolution": convolution,
    "softmax": lambda width: headed(width, lambda y: y.softmax(-1), jax.nn.softmax),
    "scalar loss": lambda width: headed(
        width, lambda y: -y.log_softmax(-1)[..., 0].mean(), lambda y: -jax.nn.log_softmax(y)[..., 0].mean()
    ),
    "RMS norm": lambda width: headed(width, lambda y: torch_rms(None, y), lambda y: rms(y, upcast=True)),
    "gate": lambda width: headed(width, lambda y: y.sigmoid() * y.tanh(), lambda y: jax.nn.sigmoid(y) * jnp.tanh(y)),
    "top-k": lambda width: (
        Torch(lambda m, x: routed(torch, m, x), gate=nn.Linear(width, 5), experts=nn.Linear(width, 5)),
        Flax(lambda m, x: routed(jnp, m, x), gate=linear(width, 5), experts=linear(width, 5)),
    ),
}


@pytest.mark.parametrize("number", range(int(os.environ.get("PARITY_COMPARISONS", len(FAMILIES)))))
def test_a_right_port_raises_no_alarm(number):
    generator = np.random.default_rng(number)
    torch.manual_seed(number)
    width, precision = 2 * int(generator.integers(2, 17)), str(generator.choice(["bfloat16", "float16"]))
    reference, port = list(FAMILIES.values())[number % len(FAMILIES)](width)
    x = torch.randn(*generator.integers(1, 9, 2).tolist(), width)
    options = {"precision": precision, "gradients": False, "vary_shapes": [1] if number % 7 == 3 else False}
    report = parity.compare(reference, port, x, seed=number, **options)
    assert report.ok, report
    assert precision in report.worst


def test_a_nan_is_no_fault_where_the_references_own_scores_overflow():
    """Torch's softmax turns such a row into zeros, so its output is finite, and as far off as can be."""
    test_a_right_port_raises_no_alarm(92)


def nan_in_half(x):
    return x * jnp.nan if x.dtype == BF16 else x


def test_a_nan_is_a_fault_where_the_reference_is_near():
    reference, port = Torch(lambda m, x: x.tanh()), Flax(lambda m, x: nan_in_half(jnp.tanh(x)))
    assert parity.compare(reference, port, example(torch.bfloat16), **QUICK).status is Status.MISMATCH


def test_an_output_that_is_judged_does_not_vouch_for_one_that_is_not():
    reference = Torch(lambda m, x: (x.tanh(), (x + 3000) - 3000))
    port = Flax(lambda m, x: (jnp.tanh(x), nan_in_half((x + 3000) - 3000)))
    report = parity.compare(reference, port, example(torch.bfloat16), **QUICK)
    assert report.status is Status.UNCHECKED, report
