"""`compare`: what must not pass, where faults are placed, and what it says about a port that it cannot judge."""

import random

import flax.linen
import jax
import jax.numpy as jnp
import numpy as np
import pytest
import torch
from flax import nnx
from torch import nn

import parity
from chronax import layers
from parity.core.report import Status
from tests.twins import Flax, Torch, inside, linear, normal, paths, rngs

X = normal(3, 4)


def quick(reference, port, *args, **options):
    return parity.compare(reference, port, *(args or [X]), probes=False, **options)


def functions(reference, port, **options):
    return quick(Torch(lambda m, x: reference(x)), Flax(lambda m, x: port(x)), modes=["eval"], **options)


FALSE_PASSES = {
    "a permutation": (lambda x: x, lambda x: x[::-1]),
    "a reshape for a transpose": (lambda x: x.T, lambda x: x.reshape(4, 3)),
    "a shape that broadcasts": (lambda x: x.sum(0, keepdim=True), lambda x: x.sum(0)),
    "NaN in the port": (lambda x: x.relu(), lambda x: jnp.sqrt(x) ** 2),
    "NaN set to zero": (lambda x: x.sqrt(), lambda x: jnp.nan_to_num(jnp.sqrt(x))),
    "infinity of the other sign": (lambda x: x.masked_fill(x > 0, torch.inf), lambda x: jnp.where(x > 0, -jnp.inf, x)),
    "an output left out": (lambda x: (x, 2 * x), lambda x: x),
    "outputs under other keys": (lambda x: {"a": x}, lambda x: {"b": x}),
    "a factor of 1 + 1e-11": (lambda x: x, lambda x: x * (1 + 1e-11)),
    "the smallest for the largest": (lambda x: x.topk(2).indices, lambda x: jax.lax.top_k(-x, 2)[1]),
    "a selection in another order": (lambda x: x.topk(2).indices, lambda x: jax.lax.top_k(x, 2)[1][:, ::-1]),
}


@pytest.mark.parametrize(("reference", "port"), FALSE_PASSES.values(), ids=FALSE_PASSES)
def test_does_not_pass(reference, port):
    assert functions(reference, port).status is Status.MISMATCH


def test_all_nan_on_both_sides_has_checked_nothing():
    report = functions(lambda x: x * torch.nan, lambda x: x * jnp.nan)
    assert report.status is Status.UNCHECKED
    assert "the reference returns no finite value" in str(report)


def test_a_failure_raises_with_the_report_and_is_false():
    pair = nn.Tanh(), Flax(lambda m, x: x)
    with pytest.raises(AssertionError, match=r"worst element \[\d, \d\]: port .*, allowance"):
        parity.assert_parity(*pair, X, probes=False)
    assert not quick(*pair)


def test_a_weight_that_only_the_port_has_is_a_fault():
    report = quick(Torch(lambda m, x: m.fc(x), fc=nn.Linear(4, 4, bias=False)), Flax(lambda m, x: m.fc(x), fc=linear()))
    assert paths(report) == ["fc"]


def test_a_weight_that_the_port_does_not_train_is_a_fault():
    reference = Torch(lambda m, x: x * m.gain, gain=nn.Parameter(torch.ones(4)))
    report = quick(reference, Flax(lambda m, x: x * m.gain[...], gain=nnx.Variable(jnp.ones(4))))
    assert "gain is trained in the reference, but gain is not an nnx.Param" in str(report)


def chain(m, x):
    return m.c(m.b(m.a(x)))


def test_independent_faults_are_all_listed_and_nothing_between_them():
    reference = Torch(chain, a=nn.LayerNorm(4), b=nn.Linear(4, 4), c=nn.BatchNorm1d(4))
    port = Flax(chain, a=layers.LayerNorm(4, epsilon=1.0), b=linear(), c=layers.BatchNorm(4, momentum=0.2))
    assert paths(quick(*inside(reference, port))) == ["block.a", "block.c"]


def test_a_fault_in_values_and_another_in_gradients():
    reference = Torch(chain, a=Torch(lambda m, x: x * x.detach()), b=nn.Linear(4, 4), c=nn.Tanh())
    port = Flax(chain, a=Flax(lambda m, x: x * x), b=linear(), c=Flax(lambda m, x: jnp.sin(x)))
    assert set(paths(quick(*inside(reference, port), modes=["eval"]))) == {"block.a", "block.c"}


def test_a_fault_between_two_children_is_their_parents():
    reference = Torch(lambda m, x: m.b(m.a(x) + x), a=nn.Linear(4, 4), b=nn.Linear(4, 4))
    report = quick(*inside(reference, Flax(lambda m, x: m.b(m.a(x)), a=linear(), b=linear())), modes=["eval"])
    assert paths(report) == ["block"]
    assert "between block.a and block.b" in str(report)


def test_padding_rows_are_probed():
    reference = Torch(lambda m, ids: m.embed(ids), embed=nn.Embedding(50, 4, padding_idx=7))
    port = Flax(lambda m, ids: m.embed(ids), embed=nnx.Embed(50, 4, rngs=rngs()))
    assert parity.compare(reference, port, np.arange(10, 18).reshape(2, 4), modes=["eval"]).first_divergence == "embed"


def two_dropouts(first, second):
    def call(m, x):
        return m.a(x) + m.b(x)

    return quick(Torch(call, a=nn.Dropout(0.2), b=nn.Dropout(0.2)), Flax(call, a=first, b=second), modes=["train"])


def test_two_draws_from_one_key():
    report = two_dropouts(nnx.Dropout(0.2, rngs=rngs()), nnx.Dropout(0.2, rngs=rngs()))
    assert "b: the port draws here with the same key as a draw in a" in str(report)


def test_a_key_that_never_changes():
    fixed = Flax(lambda m, x: x * jax.random.bernoulli(jax.random.key(7), 0.8, x.shape) / 0.8)
    assert "b: the port draws here with the same key as the call before" in str(
        two_dropouts(nnx.Dropout(0.2, rngs=rngs()), fixed)
    )


def test_another_rate():
    report = two_dropouts(nnx.Dropout(0.2, rngs=rngs()), nnx.Dropout(0.21, rngs=rngs(1)))
    assert paths(report) == ["b"]
    assert "probability 0.8, and the port a mask [3, 4] that is true with probability 0.79" in str(report)


def test_one_mask_for_the_whole_batch():
    report = two_dropouts(nnx.Dropout(0.2, rngs=rngs()), nnx.Dropout(0.2, broadcast_dims=[0], rngs=rngs(1)))
    assert paths(report) == ["b"]


def test_a_draw_that_cannot_be_replayed_is_never_a_pass():
    port = Flax(lambda m, x: x + m.streams.poisson(1.0, x.shape), streams=rngs())
    report = quick(Torch(lambda m, x: x + torch.poisson(torch.ones_like(x))), port)
    assert report.status is Status.UNCHECKED
    assert "draws from torch's poisson" in str(report)


def test_a_port_that_raises():
    report = quick(*inside(nn.Identity(), Flax(lambda m, x: x.reshape(7))))
    assert report.first_divergence == "block"
    assert "the port raises TypeError: cannot reshape" in str(report)
    assert "test_comparison.py, line" in str(report)


@pytest.mark.parametrize(("factor", "ok"), [(2, True), (3, False)])
def test_a_port_that_cannot_be_traced_runs_eagerly(factor, ok):
    reference = Torch(lambda m, x: 2 * x if x.sum() > 0 else x / 2)
    report = quick(*inside(reference, Flax(lambda m, x: factor * x if x.sum() > 0 else x / factor)), modes=["eval"])
    assert (report.ok, report.first_divergence) == (ok, None if ok else "block")
    assert "The port cannot be traced" in str(report)


def test_casts_to_float32_are_named_on_either_side():
    reference, port = Torch(lambda m, x: x.float().sin().to(x.dtype)), Flax(lambda m, x: jnp.sin(x.astype("f4")))
    report = quick(*inside(reference, port), modes=["eval"])
    assert report.ok
    assert "The port casts to float32 in block (test_comparison.py" in str(report)
    assert "The reference asks for float32 in block" in str(report)


def test_a_port_that_only_runs_in_float32_is_judged_in_it():
    def port(x):
        return jax.lax.scan(lambda total, row: (total + row, None), jnp.zeros(4, "f4"), x)[0]

    report = functions(lambda x: x.sum(0), port)
    assert report.ok
    assert "Judged in float32 only" in str(report)


def table(shape):
    return np.sin(0.37 * np.arange(shape[0]))


def with_table(**options):
    reference = Torch(lambda m, x: x + m.pe, pe=torch.sin(0.37 * torch.arange(4)))
    return quick(reference, Flax(lambda m, x: x + table((4,))), modes=["eval"], **options)


def test_a_rounded_constant_is_shared_or_made_exact():
    assert dict(with_table(ignore=["*.pe"]).excused) == {"shared constant": 1}
    exact = with_table(constants={"*.pe": table})
    assert exact.ok
    assert not exact.notes
    assert "not the rounding of its declared formula" in str(with_table(constants={"pe": lambda s: table(s) + 1e-5}))


def test_names_that_differ_get_a_rename_table():
    reference, port = Torch(lambda m, x: m.fc(x), fc=nn.Linear(4, 4)), Flax(lambda m, x: m.dense(x), dense=linear())
    assert "'fc': 'dense'" in str(quick(reference, port)).replace('"', "'")
    assert quick(reference, port, rename={"fc": "dense"}, modes=["eval"]).ok


def test_wrong_arguments():
    with pytest.raises(TypeError, match="arguments are swapped"):
        parity.compare(linear(), nn.Linear(4, 4), X)
    with pytest.raises(TypeError, match="or a function, got the class Dense"):
        parity.compare(nn.Linear(4, 4), flax.linen.Dense, X)
    with pytest.raises(ValueError, match=r"modes must hold .* got \[\]"):
        parity.compare(nn.Linear(4, 4), linear(), X, modes=[])
    report = parity.compare(nn.Linear(4, 4), linear(), normal(3, 5))
    assert report.status is Status.UNCHECKED
    assert "On the example, the reference raises RuntimeError" in str(report)


def test_the_callers_modules_generators_and_settings_stay_as_they_were():
    reference = Torch(chain, a=nn.Linear(4, 4), b=nn.BatchNorm1d(4), c=nn.Dropout(0.5)).eval()
    port = Flax(chain, a=linear(), b=layers.BatchNorm(4), c=nnx.Dropout(0.5, rngs=rngs()))

    def snapshot():
        arrays = [*reference.state_dict().values(), torch.get_rng_state(), np.random.get_state()[1]]
        settings = torch.get_default_dtype(), torch.backends.mkldnn.enabled, jax.config.jax_enable_x64
        modules = reference.training, reference.a._forward_hooks.copy(), nnx.graphdef(port), str(nnx.state(port))
        return [np.asarray(array).tobytes() for array in arrays], settings, modules, random.getstate()

    before = snapshot()
    with torch.inference_mode():
        assert quick(reference, port).ok
    assert snapshot() == before
