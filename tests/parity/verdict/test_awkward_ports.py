"""Right ports that are awkward to judge. Each passes, and a faulty form of it does not."""

import collections
import math
import threading
import warnings
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import torch
import torch.nn.functional as F
from flax import nnx
from torch import nn
from torch.utils.checkpoint import checkpoint

import parity
from chronax import layers
from examples.transformer_layer import EncoderLayer
from parity.core.report import Status
from parity.verdict import measuring
from tests.parity.kinds import EVAL, QUICK, TRAIN, Kind, assert_caught, assert_twin_passes
from tests.twins import Flax, Torch, linear, normal, rngs

X = normal(3, 4)
IDS, TABLE = np.arange(4), np.linspace(0.1, 0.7, 4)


class Dense(nn.Module):
    def __init__(self, fc=None):
        super().__init__()
        self.fc = nn.Linear(4, 4) if fc is None else fc

    def forward(self, x):
        return torch.tanh(self.fc(x).float())


def dense(wrong):
    return Flax(lambda m, x: jnp.tanh(m.fc(x)) * (1 + 1e-9 * wrong), fc=linear())


def halving(wrong):
    def call(m, x):
        y = jax.lax.while_loop(lambda y: jnp.abs(y).max() > 0.05, lambda y: y / 2, m.fc(x))
        return jax.lax.stop_gradient(y) if wrong else y

    return Flax(call, fc=linear())


def halved(m, x):
    y = m.fc(x)
    while y.abs().max() > 0.05:
        y = y / 2
    return y


def with_closure():
    module = Torch(lambda m, x: m.branch(x).tanh(), fc=nn.Linear(4, 4))
    module.branch = lambda x: module.fc(x)
    return module


def with_hook():
    module = Torch(lambda m, x: m.first(x).tanh(), first=nn.Identity(), fc=nn.Linear(4, 4))
    module.first.register_forward_hook(lambda _, args, y: module.fc(y))
    return module


def with_lock():
    module = Dense()
    module.lock, module.cache = threading.Lock(), [module.fc(torch.ones(4))]
    return module


def checkpointed(reentrant):
    def forward(m, x):
        return checkpoint(lambda x: m.drop(m.fc(x).float().tanh()), x, use_reentrant=reentrant)

    return Torch(forward, fc=nn.Linear(4, 4), drop=nn.Dropout(0.25))


def dropping(wrong):
    return Flax(
        lambda m, x: m.drop(jnp.tanh(m.fc(x))) * (1 + 1e-9 * wrong), fc=linear(), drop=nnx.Dropout(0.25, rngs=rngs())
    )


def whitening(library):
    def call(m, x, power=-0.5):
        h = m.fc(x)
        w, v = library.linalg.eigh(h.T @ h / 6 + library.eye(h.shape[1]) / 8)
        return (v * w**power) @ v.T

    return call


def cumulative_norm(wrong):
    def call(m, x):
        m.count[...] += 1
        share = 1 / (m.count[...] + wrong)
        m.mean[...] += share * (jax.lax.stop_gradient(x.mean(0)) - m.mean[...])
        m.var[...] += share * (jax.lax.stop_gradient(x.var(0, ddof=1)) - m.var[...])
        return (x - x.mean(0)) / jnp.sqrt(x.var(0) + 1e-5)

    statistics = {"mean": nnx.BatchStat(jnp.zeros(4)), "var": nnx.BatchStat(jnp.ones(4))}
    module = Flax(call, **statistics, count=nnx.Cache(jnp.zeros((), jnp.int32)))
    return module


def tanh_gelu(constant):
    return lambda m, x: 0.5 * x * (1 + (constant * (x + 0.044715 * x**3)).tanh())


class Cached(nnx.Module):
    def __init__(self, wrong):
        self.factor = 2 + wrong

    def __call__(self, x, past_key=None):
        return self.factor * (x if past_key is None else jnp.concatenate([past_key, x]))


class Offset(Cached):
    def __call__(self, x, cache_key=None):
        return self.factor * x + (cache_key is not None)


class Moments(NamedTuple):
    mean: object
    spread: object


Reversed = collections.namedtuple("Reversed", "spread mean")


def einsum(equation, shape):
    def build(wrong):
        kernel = nnx.Einsum(equation, shape, (4,) if len(shape) == 2 else (2, 2), rngs=rngs())
        return Flax(lambda m, x: m.fc(x).reshape(3, 4) * (1 + wrong), fc=kernel)

    return build


def transformer(wrong):
    def call(m, x, padding):
        return m.layers[0](x, ~padding[:, None, None]) * (1 + wrong)

    def layer(m, x, mask):
        x = m.norm1(x + m.self_attn(x, mask=mask))
        return m.norm2(x + m.linear2(nnx.relu(m.linear1(x))))

    parts = {name: getattr(EncoderLayer(4, 2, 4, 0.0, rngs=rngs()), name) for name in PARTS}
    return Flax(call, layers=nnx.List([Flax(layer, **parts)]))


PARTS = ("self_attn", "linear1", "linear2", "norm1", "norm2")


def frozen_encoder():
    return nn.TransformerEncoder(nn.TransformerEncoderLayer(4, 2, 4, 0.0, batch_first=True), 1).requires_grad_(False)


KINDS = {
    "NumPy indices as a constant": Kind(
        lambda: Torch(lambda m, x: x + m.table(torch.arange(4))[:3], table=nn.Embedding(5, 4)),
        lambda wrong: Flax(lambda m, x: x + m.table(IDS)[:3] * (1 + wrong), table=nnx.Embed(5, 4, rngs=rngs())),
        options=QUICK,
    ),
    "NumPy floats as a constant": Kind(
        lambda: Torch(lambda m, x: x * torch.tensor(TABLE, dtype=x.dtype)),
        lambda wrong: Flax(lambda m, x: jnp.where(True, TABLE, 0) * x * (1 + 1e-9 * wrong)),
    ),
    "a layer that lies wholly in GELU's negative tail": Kind(
        lambda: Torch(lambda m, x: x + m.act(-8.5 - x.tanh() / 4), act=nn.GELU()),
        lambda wrong: Flax(
            lambda m, x: x * (1 + 1e-9 * wrong) + m.act(-8.5 - jnp.tanh(x) / 4),
            act=Flax(lambda m, x: jax.nn.gelu(x, approximate=False)),
        ),
        options=EVAL,
    ),
    "a weight with no axes": Kind(
        lambda: Torch(lambda m, x: x * (0.7 * m.gain), gain=nn.Parameter(torch.tensor(1.0))),
        lambda wrong: Flax(lambda m, x: x * (0.7 * m.gain + 1e-9 * wrong), gain=nnx.Param(jnp.ones(()))),
        options=EVAL,
    ),
    "a port that takes any batch, but one length": Kind(
        lambda: Torch(lambda m, x: x - x.mean(0)),
        lambda wrong: Flax(lambda m, x: x.reshape(len(x), 4) - x.sum(0) / (3 if wrong else len(x))),
        options={"modes": ["eval"], "vary_shapes": [0]},
    ),
    "a while loop": Kind(lambda: Torch(halved, fc=nn.Linear(4, 4)), halving, options=QUICK),
    "a scripted reference": Kind(lambda: torch.jit.script(Dense()), dense, options=EVAL),
    "a traced reference": Kind(lambda: torch.jit.trace(Dense(), torch.tensor(X)), dense, options=EVAL),
    "a lazy reference": Kind(lambda: Dense(nn.LazyLinear(4)), dense, options=QUICK),
    "a frozen reference": Kind(lambda: Dense().requires_grad_(False), dense, options=QUICK, says="nothing to train"),
    "a reference under no_grad": Kind(
        lambda: Torch(torch.no_grad()(lambda m, x: m.fc(x).tanh()), fc=nn.Linear(4, 4)), dense, says="nothing to train"
    ),
    "a reference in inference mode": Kind(
        lambda: Torch(torch.inference_mode()(lambda m, x: m.fc(x).tanh()), fc=nn.Linear(4, 4)), dense, options=QUICK
    ),
    "a lambda that closes over the module": Kind(with_closure, dense, options=QUICK),
    "a hook that closes over the module": Kind(with_hook, dense, options=QUICK),
    "a lock and a computed tensor among the attributes": Kind(with_lock, dense, options=QUICK),
    "a checkpoint": Kind(lambda: checkpointed(False), dropping, options=TRAIN),
    "a reentrant checkpoint": Kind(lambda: checkpointed(True), dropping, options=TRAIN),
    "a sparse embedding": Kind(
        lambda: Torch(lambda m, ids: m.table(ids), table=nn.Embedding(5, 4, sparse=True)),
        lambda wrong: Flax(lambda m, ids: m.table(ids) * (1 + wrong), table=nnx.Embed(5, 4, rngs=rngs())),
        args=(IDS,),
        options=QUICK,
    ),
    "a frozen encoder with a padding mask": Kind(
        frozen_encoder,
        transformer,
        args=(normal(2, 3, 4), np.array([[False, False, True], [False] * 3])),
        options=QUICK | {"call_reference": lambda m, x, padding: m(x, src_key_padding_mask=padding)},
    ),
    "eigenvectors of eigenvalues that repeat on some probes": Kind(
        lambda: Torch(whitening(torch), fc=nn.Linear(4, 4)),
        lambda wrong: Flax(lambda m, x: whitening(jnp)(m, x, -0.5 - 1e-6 * wrong), fc=linear()),
        args=(normal(6, 4),),
        options=EVAL,
    ),
    "eigenvectors of eigenvalues that lie close": Kind(
        lambda: Torch(whitening(torch), fc=nn.Linear(8, 8)),
        lambda wrong: Flax(lambda m, x: whitening(jnp)(m, x, -0.5 - 1e-6 * wrong), fc=linear(8, 8)),
        args=(normal(16, 8),),
        options=EVAL,
    ),
    "a cumulative average whose update cancels": Kind(
        lambda: nn.BatchNorm1d(4, momentum=None, affine=False), cumulative_norm, options=TRAIN
    ),
    "fewer digits in the reference": Kind(
        lambda: Torch(tanh_gelu(0.7978845608)),
        lambda wrong: Flax(lambda m, x: jax.nn.gelu(x) * (1 + 1e-9 * wrong)),
        options=EVAL,
    ),
    "fewer digits in the port": Kind(
        nn.GELU,
        lambda wrong: Flax(lambda m, x: x * (1 + jax.lax.erf(x / (1.41421 if wrong else 1.41421356237))) / 2),
        options=EVAL,
    ),
    "an argument named past_key": Kind(lambda: Torch(lambda m, x: 2 * x), Cached, options=QUICK),
    "an argument named cache_key, which is not used as an array": Kind(
        lambda: Torch(lambda m, x: 2 * x), Offset, options=QUICK
    ),
    "named tuples with their fields in another order": Kind(
        lambda: Torch(lambda m, x: Moments(x.mean(0), x.std(0))),
        lambda wrong: Flax(lambda m, x: Reversed(*(x.std(0, ddof=1), x.mean(0))[:: -1 if wrong else 1])),
        options=QUICK,
    ),
    "a named tuple for a dict, inside a list": Kind(
        lambda: Torch(lambda m, x: [x, {"mean": x.mean(0), "spread": x.std(0)}]),
        lambda wrong: Flax(lambda m, x: (x, Reversed(*(x.std(0, ddof=1), x.mean(0))[:: -1 if wrong else 1]))),
        options=QUICK,
    ),
    "an einsum with a square kernel, outputs first": Kind(
        lambda: Torch(lambda m, x: m.fc(x), fc=nn.Linear(4, 4)), einsum("bi,oi->bo", (4, 4)), options=QUICK
    ),
    "an einsum whose kernel has its input between two outputs": Kind(
        lambda: Torch(lambda m, x: m.fc(x), fc=nn.Linear(4, 4)), einsum("bd,hdn->bnh", (2, 4, 2)), options=QUICK
    ),
}

pytestmark = pytest.mark.filterwarnings("ignore:.*torch.jit.* is (deprecated|not supported)")


@pytest.mark.parametrize("kind", KINDS.values(), ids=KINDS)
def test_the_right_port_passes(kind):
    assert kind.says in str(assert_twin_passes(kind))


@pytest.mark.parametrize("kind", KINDS.values(), ids=KINDS)
def test_its_faulty_form_has_one_fault(kind):
    assert_caught(kind._replace(says=""))


@pytest.mark.parametrize("build", [with_closure, with_hook, lambda: Dense(nn.LazyLinear(4))])
def test_the_callers_module_is_never_run(build):
    reference, calls = build(), []
    reference.fc.register_forward_pre_hook(lambda module, args: calls.append(module is reference.fc))
    before = {key: (type(value), value.dtype, value.grad) for key, value in reference.named_parameters()}
    assert parity.compare(reference, dense(False), X, probes=False).ok
    assert {key: (type(value), value.dtype, value.grad) for key, value in reference.named_parameters()} == before


GLOBAL = Dense()


class ThroughGlobal(nn.Module):
    def __init__(self):
        super().__init__()
        self.fc = GLOBAL.fc

    def forward(self, x):
        return GLOBAL.fc(x).tanh()


def test_a_module_that_its_class_reaches_through_a_global_is_refused_untouched():
    report = parity.compare(ThroughGlobal(), dense(False), X)
    assert report.status is Status.UNCHECKED
    assert "through a global variable" in str(report)
    assert GLOBAL.fc.weight.grad is None


def noise(reference, port):
    return parity.compare(
        Torch(lambda m, x: x + reference(x)), Flax(lambda m, x: x + port(m.streams(), x), streams=rngs()), X, **TRAIN
    )


SHAPE = X.shape
SAMPLERS = {
    "multinomial and choice": (
        lambda x: torch.multinomial(torch.tensor([0.2, 0.8]), 1),
        lambda key, x: jax.random.choice(key, 2, (1,), p=jnp.array([0.2, 0.8])),
    ),
    "truncated normal": (
        lambda x: torch.fmod(torch.randn(SHAPE), 2),
        lambda key, x: jax.random.truncated_normal(key, -2, 2, SHAPE),
    ),
    "gamma": (
        lambda x: torch.distributions.Gamma(2.0, 1.0).sample(SHAPE),
        lambda key, x: jax.random.gamma(key, 2.0, SHAPE),
    ),
    "beta": (
        lambda x: torch.distributions.Beta(2.0, 1.0).sample(SHAPE),
        lambda key, x: jax.random.beta(key, 2.0, 1.0, SHAPE),
    ),
    "dirichlet": (
        lambda x: torch.distributions.Dirichlet(torch.ones(4)).sample(),
        lambda key, x: jax.random.dirichlet(key, jnp.ones(4)),
    ),
    "a sum of squares and gamma": (
        lambda x: torch.randn(SHAPE) ** 2 / 2,
        lambda key, x: jax.random.gamma(key, 0.5, SHAPE),
    ),
}


@pytest.mark.parametrize(("reference", "port"), SAMPLERS.values(), ids=SAMPLERS)
def test_a_sampler_with_no_counterpart_cannot_be_judged(reference, port):
    report = noise(reference, port)
    assert report.status is Status.UNCHECKED, report
    assert "cannot be replayed" in str(report)


def test_a_gamma_draw_that_only_the_port_makes_is_a_fault():
    assert "the port draws from a sampler" in str(noise(torch.zeros_like, SAMPLERS["gamma"][1]))


GUMBELS = {
    "from a uniform draw in torch": (
        lambda x: -(-torch.rand(SHAPE).log()).log(),
        lambda key, x: jax.random.gumbel(key, SHAPE),
    ),
    "from a uniform draw in JAX": (
        lambda x: -torch.empty(SHAPE).exponential_().log(),
        lambda key, x: -jnp.log(-jnp.log(jax.random.uniform(key, SHAPE))),
    ),
}


@pytest.mark.parametrize(("reference", "port"), GUMBELS.values(), ids=GUMBELS)
def test_gumbel_noise_is_replayed(reference, port):
    assert (report := noise(reference, port)).ok, report
    assert noise(reference, lambda key, x: 1.01 * port(key, x)).status is Status.UNCHECKED


def test_a_number_with_fewer_digits_gets_a_note_and_a_declaration_stays_strict():
    reference, port = Torch(tanh_gelu(0.7978845608)), Flax(lambda m, x: jax.nn.gelu(x))
    assert f"writes 0.7978845608 for {math.sqrt(2 / math.pi)!r}" in str(parity.compare(reference, port, X, **QUICK))
    report = parity.check(
        parity.Port(reference=lambda c: reference, port=lambda c, rngs: port, inputs=lambda c: [(3, 4)])
    )
    assert "0.797884560803 in the port and 0.7978845608 in the reference" in report.faults[0].cause


def test_a_port_that_jax_cannot_differentiate_is_checked_on_values_and_a_declaration_must_say_so():
    def port(config, rngs):
        return Flax(lambda m, x: jax.pure_callback(lambda x: 2 * x, jax.ShapeDtypeStruct(x.shape, x.dtype), x))

    sides = {"reference": lambda c: Torch(lambda m, x: 2 * x), "port": port, "inputs": lambda c: [(3, 4)]}
    report = parity.compare(sides["reference"]({}), port({}, None), X, **QUICK)
    assert report.ok, report
    assert "checked on values only" in str(report)
    assert parity.check(parity.Port(**sides)).status is Status.UNCHECKED
    assert parity.check(parity.Port(**sides, gradients=False)).ok


def test_a_detach_is_not_taken_for_no_grad():
    reference = Torch(lambda m, x: m.fc(x).tanh().detach(), fc=nn.Linear(4, 4))
    assert parity.compare(reference, dense(False), X, **QUICK).status is Status.MISMATCH


def test_a_traced_reference_is_checked_in_the_mode_it_was_traced_in():
    reference = torch.jit.trace(nn.Sequential(nn.BatchNorm1d(4)).eval(), torch.tensor(X))
    report = parity.compare(reference, nnx.Sequential(layers.BatchNorm(4)), X, probes=False)
    assert report.ok, report
    assert "traced in eval mode" in str(report)


def test_calls_from_several_threads():
    pairs = [(Dense(), dense(wrong)) for wrong in (False, True) * 2]
    with ThreadPoolExecutor(4) as pool:
        reports = list(pool.map(lambda pair: parity.compare(*pair, X, probes=False), pairs))
    assert [report.status for report in reports] == [Status.PARITY, Status.MISMATCH] * 2
    assert torch.get_default_dtype() is torch.float32
    assert (torch.finfo(torch.float64).bits, jnp.finfo(jnp.float64).bits) == (64, 64)


def test_a_warning_is_no_fault_where_warnings_are_errors():
    def call(m, x):
        warnings.warn("This port is new.", stacklevel=1)
        return F.relu(x) if isinstance(x, torch.Tensor) else nnx.relu(x)

    with warnings.catch_warnings(action="error"):
        assert parity.compare(Torch(call), Flax(call), X, **QUICK).ok


def test_a_bug_in_the_harness_is_reported_as_its_own(monkeypatch):
    monkeypatch.setattr(measuring, "align", None)
    report = parity.compare(Dense(), dense(False), X, **QUICK)
    assert report.status is Status.UNCHECKED
    assert "parity itself failed" in str(report)
    assert "verdict/measuring.py" in str(report)


def test_a_bug_of_ours_while_the_reference_runs_is_not_the_references(monkeypatch):
    monkeypatch.setattr("parity.backends.torch.capture.snapshot", None)
    report = parity.compare(Dense(), dense(False), X, **QUICK)
    assert "parity itself failed" in str(report)
    assert "the reference raises" not in str(report)


def test_eigenvalues_that_always_repeat_leave_no_gradient_to_judge():
    sides = Torch(whitening(torch), fc=nn.Linear(4, 8)), Flax(whitening(jnp), fc=linear(4, 8)), normal(6, 4)
    assert parity.compare(*sides, **EVAL).status is Status.UNCHECKED
    assert parity.compare(*sides, **EVAL, gradients=False).ok
