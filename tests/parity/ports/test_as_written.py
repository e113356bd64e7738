"""Ports with their own names, layouts, order of calls and constants."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import torch
from flax import nnx
from torch import nn
from transformers import GPT2Config, GPT2Model

import parity
from parity.backends.torch.runner import TorchRunner
from parity.core.case import Case, Inputs
from parity.core.numerics import Precision
from parity.core.report import Status
from parity.core.runs import Script
from tests.parity.kinds import EVAL, QUICK
from tests.twins import Flax, Torch, linear, normal, paths, rngs

X = normal(2, 5, 4)


def attend(library, q, k, v):
    softmax = (lambda s: s.softmax(-1)) if library is torch else jax.nn.softmax
    return softmax(q @ k.swapaxes(1, 2)) @ v


def proposed(report):
    assert report.status is Status.UNCHECKED
    first = str(report).splitlines()[1]
    assert "With this table the two agree on the example" in first, report
    return eval(first.partition("rename=")[2])


@pytest.mark.parametrize("names", [("w_q", "w_k", "w_v", "w_o"), ("c", "a", "d", "b")])
def test_a_proposed_table_has_been_run(names):
    """The second names say nothing, and the port defines its layers in another order than the reference."""
    theirs = ("query_projection", "key_projection", "value_projection", "out_projection")

    def call(library, names):
        return lambda m, x: getattr(m, names[3])(attend(library, *(getattr(m, name)(x) for name in names[:3])))

    reference = Torch(call(torch, theirs), **{name: nn.Linear(4, 4) for name in theirs})
    port = Flax(call(jnp, names), **{name: linear() for name in sorted(names)})
    assert proposed(parity.compare(reference, port, X, **QUICK)) == dict(zip(theirs, names, strict=True))


def test_a_table_under_which_the_port_differs_is_not_called_right():
    reference, port = Torch(lambda m, x: m.fc(x), fc=nn.Linear(4, 4)), Flax(lambda m, x: 2 * m.dense(x), dense=linear())
    report = parity.compare(reference, port, X, **QUICK)
    assert report.status is Status.UNCHECKED
    assert "the port runs, but its results differ" in str(report)


class Block(nnx.Module):
    def __init__(self):
        self.norm1, self.norm2 = (nnx.LayerNorm(8, epsilon=1e-5, use_fast_variance=False, rngs=rngs()) for _ in "12")
        self.attention = Flax(None, q=linear(8, 8), k=linear(8, 8), v=linear(8, 8), out=linear(8, 8))
        self.feed = Flax(None, up=linear(8, 32), down=linear(32, 8))

    def __call__(self, x):
        a, h = self.attention, self.norm1(x)
        scores = a.q(h) @ a.k(h).mT / 8**0.5
        x = x + a.out(jax.nn.softmax(scores, where=jnp.tri(x.shape[1], dtype=bool)) @ a.v(h))
        return x + self.feed.down(jax.nn.gelu(self.feed.up(self.norm2(x))))


class Gpt(nnx.Module):
    def __init__(self):
        self.tokens, self.positions = nnx.Embed(11, 8, rngs=rngs()), nnx.Embed(9, 8, rngs=rngs())
        self.blocks = nnx.List([Block(), Block()])
        self.norm = nnx.LayerNorm(8, epsilon=1e-5, use_fast_variance=False, rngs=rngs())

    def __call__(self, input_ids):
        x = self.tokens(input_ids) + self.positions(jnp.arange(input_ids.shape[1]))
        for block in self.blocks:
            x = block(x)
        return self.norm(x)


def test_gpt2_with_no_table_gets_one_that_splits_its_fused_projection():
    config = GPT2Config(vocab_size=11, n_positions=9, n_embd=8, n_layer=2, n_head=1, bos_token_id=0, eos_token_id=0)
    reference, ids = GPT2Model(config), np.array([[1, 5, 7, 2]])
    table = proposed(parity.compare(reference, Gpt(), ids, **QUICK))
    report = parity.compare(reference, Gpt(), ids, rename=table, **QUICK)
    assert report.ok, report
    assert "These fields of the reference's output were left out" in str(report)


def test_an_einsum_takes_a_dense_layer():
    reference = Torch(lambda m, x: m.fc(x).unflatten(-1, (2, 3)), fc=nn.Linear(4, 6))
    port = Flax(lambda m, x: m.fc(x), fc=nnx.Einsum("btd,dnh->btnh", (4, 2, 3), (2, 3), rngs=rngs()))
    assert parity.compare(reference, port, X, **QUICK).ok


@pytest.mark.parametrize("factor", [1, 1.001])
def test_a_shared_layer_may_be_called_in_another_order(factor):
    def port(m, x):
        second, first = m.fc(jnp.sin(x)), m.fc(x)
        return m.out(first * second * factor)

    reference = Torch(lambda m, x: m.out(m.fc(x) * m.fc(x.sin())), fc=nn.Linear(4, 4), out=nn.Linear(4, 4))
    report = parity.compare(reference, Flax(port, fc=linear(), out=linear()), X, **EVAL)
    assert paths(report) == [""] * (factor != 1), report
    assert not report.excused


def sinusoids(library, length, base=10_000, **dtype):
    angles = library.arange(length, **dtype)[:, None] * base ** (-library.arange(2, **dtype) / 2)
    return library.concatenate([library.sin(angles), library.cos(angles)], -1)


GLOBAL, MEANS = sinusoids(torch, 300), {"mean": torch.tensor([0.485, 0.456, 0.406, 0.5])}
IN_FLOAT32 = sinusoids(np, 300, dtype=np.float32)


def computed(x, base=10_000):
    return x + sinusoids(jnp, x.shape[1], base)


def frozen():
    return nn.Parameter(GLOBAL.clone(), requires_grad=False)


# What each side does to its input, and what the reference holds for that.
CONSTANTS = {
    "a buffer": (lambda m, x: x + m.pe[: x.shape[1]], computed, lambda: {"pe": GLOBAL.clone()}),
    "a frozen parameter": (lambda m, x: x + m.pe[: x.shape[1]], computed, lambda: {"pe": frozen()}),
    "a global": (lambda m, x: x + GLOBAL[: x.shape[1]], computed, dict),
    "a global in a product": (lambda m, x: x @ GLOBAL[:4], lambda x: x @ sinusoids(jnp, 4), dict),
    "a dict against literals": (
        lambda m, x: x - MEANS["mean"],
        lambda x: jnp.stack([x[..., n] - mean for n, mean in enumerate([0.485, 0.456, 0.406, 0.5])], -1),
        dict,
    ),
    "the port's": (lambda m, x: x + sinusoids(torch, x.shape[1]), lambda x: x + IN_FLOAT32[: x.shape[1]], dict),
}


def before_a_norm(name, epsilon=1e-12, port=None):
    theirs, ours, parts = CONSTANTS[name]
    reference = Torch(lambda m, x: m.norm(theirs(m, x)), norm=nn.LayerNorm(4, eps=1e-12), **parts())
    norm = nnx.LayerNorm(4, epsilon=epsilon, use_fast_variance=False, rngs=rngs())
    return reference, Flax(lambda m, x: m.norm((port or ours)(x)), norm=norm), X


@pytest.mark.parametrize("name", CONSTANTS)
def test_a_float32_constant_neither_fails_a_port_nor_hides_an_epsilon(name):
    right = parity.compare(*before_a_norm(name), modes=["eval"], vary_shapes=[1])
    assert right.ok, right
    assert "float32" not in right.excused
    assert right.excused["shared constant"]
    (fault,) = parity.compare(*before_a_norm(name, epsilon=1e-6), **QUICK).faults
    assert fault.path == "norm"
    assert "epsilon is 1e-06 in the port and 1e-12 in the reference" in fault.cause


def test_a_constant_that_is_off_by_more_than_rounding_is_not_shared():
    report = parity.compare(*before_a_norm("a buffer", port=lambda x: computed(x, 10_100)), **QUICK)
    assert paths(report) == [""]
    assert "shared constant" not in report.excused


def test_memory_that_the_reference_has_not_written_yet_gives_no_constant():
    runner = TorchRunner(Torch(lambda m, x: torch.empty_like(x).copy_(x)))
    case = Case({}, (Inputs((X,), {}),), "normal")
    flows = [runner.run(case, Precision.FLOAT64, Script(flow="constants")).flow for _ in range(9)]
    copies = [operation for flow in flows for operation in flow.operations if operation.name == "copy"]
    assert [operation.operands[0].elements.any() for operation in copies] == [False] * 9


def test_a_number_that_float32_holds_exactly_has_no_twin_but_itself():
    reference = Torch(lambda m, x: x * torch.ones(()))
    assert not parity.compare(reference, Flax(lambda m, x: x * (1 - 2.0**-23)), X, **QUICK).ok


def test_a_buffer_that_is_no_table_must_still_have_a_place():
    reference = Torch(lambda m, x: x * m.scale, scale=torch.ones(4))
    assert "scale (4,) has no place" in str(parity.compare(reference, Flax(lambda m, x: x), X, **QUICK))


def step(x, weights):
    x = x @ weights["w"] + weights["b"]
    return jax.nn.gelu(x), None  # the faulty line


TRANSFORMS = {
    "scan": lambda w, x: jax.lax.scan(step, x, w)[0],
    "remat in scan": lambda w, x: jax.lax.scan(jax.checkpoint(step), x, w)[0],
    "jit in vmap": lambda w, x: jax.vmap(lambda row: jax.lax.scan(jax.jit(step), row, w)[0])(x),
}


@pytest.mark.parametrize("name", TRANSFORMS)
def test_a_fault_in_every_layer_is_reported_once_on_its_line(name):
    def stacked(state):
        return {
            ours: np.stack([state[f"{n}.0.{key}"].T for n in range(3)])
            for ours, key in (("w", "weight"), ("b", "bias"))
        }

    reference = nn.Sequential(*(nn.Sequential(nn.Linear(4, 4), nn.GELU()) for _ in range(3)))
    (fault,) = parity.compare(reference, TRANSFORMS[name], X, convert=stacked, **QUICK).faults
    assert fault.line.endswith("# the faulty line")
    assert fault.layers == ("0.1", "1.1", "2.1")
    assert "make it exact in the port" in fault.cause


def test_two_faults_are_told_apart_with_no_names():
    def port(w, x):
        x = jax.nn.gelu(x @ w["0.weight"].T + w["0.bias"])  # first
        return jax.nn.silu(x @ w["2.weight"].T + w["2.bias"])  # second

    reference = nn.Sequential(nn.Linear(4, 4), nn.GELU(), nn.Linear(4, 4), nn.Tanh())
    faults = parity.compare(reference, port, X, **QUICK).faults
    assert [(fault.path, fault.line.split()[-1], bool(fault.cause)) for fault in faults] == [
        ("1", "first", True),
        ("3", "second", True),
    ]


class Layer(nnx.Module):
    def __init__(self):
        self.norm = nnx.LayerNorm(4, use_fast_variance=False, rngs=rngs())  # Flax's own epsilon

    def __call__(self, x):
        return self.norm(x)


def test_named_layers_give_the_line_that_builds_a_stock_layer():
    reference = nn.Sequential(*(Torch(lambda m, x: m.norm(x), norm=nn.LayerNorm(4)) for _ in range(2)))
    report = parity.compare(reference, nnx.Sequential(Layer(), Layer()), X, **QUICK)
    (fault,) = report.faults
    assert fault.layers == ("0.norm", "1.norm")
    assert f"port       {fault.source}: self.norm = nnx.LayerNorm(" in str(report)
    assert "m.norm(x)" in fault.reference_line
    assert "Flax&#39;s own epsilon" in report._repr_html_()
