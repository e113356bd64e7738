import itertools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import torch
from flax import nnx
from torch import nn

import parity
from chronax.layers import Constant, Linear
from chronax.layers.initializers import Normal, Uniform
from parity.checks.configured import PortAtConfig
from parity.checks.initialisation import checking
from parity.checks.initialisation.ranks import chance
from parity.diagnosis.methods import IN_FULL
from parity.verdict.session import Session

SHAPE = (32, 16)


class Held(nn.Module):
    def __init__(self, **tensors):
        super().__init__()
        for name, value in tensors.items():
            setattr(self, name, nn.Parameter(value))


class HeldPort(nnx.Module):
    def __init__(self, **tensors):
        for name, value in tensors.items():
            setattr(self, name, nnx.Param(value))


def starts(reference, port, seed=0, **options):
    """The report on initial values alone."""
    declaration = parity.Port(
        reference=lambda c: reference(), port=lambda c, rngs: port(rngs), inputs=lambda c: [], **options
    )
    check, session = checking.InitialValues(declaration, seed), Session(IN_FULL)
    check.add(PortAtConfig.build(session, declaration, {}, 0))
    check.check(session)
    return session.report()


def messages(report):
    return "; ".join(fault.message for fault in report.faults)


@pytest.fixture
def no_shortcut(monkeypatch):
    """Every tensor goes on to the test that decides."""
    monkeypatch.setattr(checking, "_SUSPICION", np.inf)


def dense(port, **options):
    return parity.Port(
        reference=lambda c: nn.Sequential(nn.Linear(128, 4)),
        port=lambda c, rngs: nnx.Sequential(port(128, 4, rngs=rngs)),
        inputs=lambda c: [parity.floats(2, 128)],
        modes=["eval"],
        **options,
    )


def test_a_port_with_flax_defaults_fails_and_its_twin_passes():
    report = parity.check(dense(nnx.Linear))
    assert report.first_divergence == "0"
    assert "0.weight starts with standard deviation 0.08" in str(report)
    assert "in the port and 0.05" in str(report)
    assert "0.bias starts with standard deviation 0 in the port" in str(report)
    assert "own_initialisation=" in str(report)
    assert parity.check(dense(Linear)).ok


def test_opting_out_covers_only_the_keys_named_and_is_reported():
    def reference():
        return nn.Linear(128, 4)

    def port(rngs):
        return nnx.Linear(128, 4, kernel_init=Uniform(128**-0.5), rngs=rngs)

    assert "bias starts with" in messages(starts(reference, port, own_initialisation=["weight"]))
    report = starts(reference, port, own_initialisation=["bias"])
    assert not report.faults
    assert report.notes == ["Initial values were not compared for bias."]
    with pytest.raises(TypeError, match=r"own_initialisation must be a list of strings, got True. Write \['\*'\]"):
        dense(Linear, own_initialisation=True)


def varied_reference():
    padded = torch.randn(SHAPE)
    padded[3] = 0
    return Held(
        normal=torch.randn(SHAPE),
        orthogonal=nn.init.orthogonal_(torch.empty(SHAPE)),
        padded=padded,
        unpadded=torch.randn(SHAPE),
        ones=torch.ones(SHAPE),
        shared=torch.randn(()).expand(SHAPE).clone(),
        shifted=torch.rand(SHAPE),
        single=torch.rand(()),
    )


def varied_port(rngs, **wrong):
    def normal():
        return jax.random.normal(rngs(), SHAPE)

    right = {
        "normal": normal(),
        "orthogonal": nnx.initializers.orthogonal()(rngs(), SHAPE),
        "padded": normal().at[3].set(0),
        "unpadded": normal(),
        "ones": jnp.ones(SHAPE),
        "shared": jnp.full(SHAPE, normal()[0, 0]),
        "shifted": jax.random.uniform(rngs(), SHAPE),
        "single": jax.random.uniform(rngs(), SHAPE)[0, 0],
    }
    return HeldPort(**right | wrong)


def test_right_distributions_pass_even_with_dependent_elements(no_shortcut):
    assert not starts(varied_reference, varied_port).faults


def test_each_kind_of_wrong_start_is_named():
    def port(rngs):
        return varied_port(
            rngs,
            normal=nnx.initializers.variance_scaling(SHAPE[0], "fan_in", "truncated_normal")(rngs(), SHAPE),
            orthogonal=Normal(SHAPE[0] ** -0.5)(rngs(), SHAPE),
            padded=jax.random.normal(rngs(), SHAPE),
            unpadded=jax.random.normal(rngs(), SHAPE).at[3, 0].set(0),
            ones=jnp.ones(SHAPE).at[0, 1].set(1.00001),
            shifted=jax.random.uniform(rngs(), SHAPE) - 0.5,
            single=jnp.asarray(0.5),
        )

    found = messages(starts(varied_reference, port))
    assert "normal starts with largest magnitude 2.2" in found
    assert "orthogonal starts with a cosine between its vectors of 0.1" in found
    assert "at [3, 0] in the port, where the reference always has 0" in found
    assert "unpadded starts with 1 constant elements in the port and 0 in the reference" in found
    assert "ones starts with 1.00001001 at [0, 1] in the port, where the reference always has 1" in found
    assert "shifted starts with mean" in found
    assert "single starts with 1 constant elements" in found
    assert "shared" not in found


def test_constructors_that_seed_themselves_raise_no_alarm(no_shortcut):
    def reference():
        torch.manual_seed(1)
        np.random.seed(1)
        own = torch.rand(SHAPE, generator=torch.Generator().manual_seed(1))
        return Held(a=torch.rand(SHAPE), b=own, c=torch.tensor(np.random.rand(*SHAPE)).float())

    def port(rngs):
        fixed = nnx.Rngs(0)
        return HeldPort(a=fixed.uniform(SHAPE), b=rngs.uniform(SHAPE), c=jnp.asarray(np.random.rand(*SHAPE)))

    assert not starts(reference, port).faults


def test_a_stored_constant_is_checked_though_the_transplant_overwrites_it():
    def reference():
        module = nn.Module()
        module.register_buffer("table", torch.sin(torch.arange(50.0) * 1.1))
        return module

    class Table(nnx.Module):
        def __init__(self, values):
            self.table = Constant(jnp.asarray(values, jnp.float32))

    assert not starts(reference, lambda rngs: Table(np.sin(np.arange(50) * 1.1))).faults
    assert "table starts with 0 at [1]" in messages(starts(reference, lambda rngs: Table(np.zeros(50))))


def test_one_bias_must_start_as_the_sum_of_two():
    def cell(bias_init):
        uniform = Uniform(32**-0.5)
        inits = {"kernel_init": uniform, "recurrent_kernel_init": uniform, "bias_init": bias_init}
        return lambda rngs: nnx.OptimizedLSTMCell(32, 32, **inits, rngs=rngs)

    def summed(key, shape, dtype):
        return Uniform(32**-0.5)(key, (2, *shape), dtype).sum(0)

    assert not starts(lambda: nn.LSTMCell(32, 32), cell(summed)).faults
    found = messages(starts(lambda: nn.LSTMCell(32, 32), cell(Uniform(32**-0.5))))
    assert found.startswith("bias_ih with bias_hh starts with standard deviation 0.1")


def test_a_port_in_torch_is_checked_too():
    def linear(scale):
        return Held(weight=scale * torch.randn(SHAPE))

    assert not starts(lambda: linear(1), lambda rngs: linear(1)).faults
    assert "weight starts with standard deviation" in messages(starts(lambda: linear(1), lambda rngs: linear(1.2)))


def test_a_tensor_that_only_a_small_config_has_is_checked():
    declaration = parity.Port(
        reference=lambda c: Held(**{name: torch.ones(size) for name, size in c.items()}),
        port=lambda c, rngs: HeldPort(**{name: jnp.full(size, float(name == "a")) for name, size in c.items()}),
        inputs=lambda c: [],
    )
    check, session = checking.InitialValues(declaration, 0), Session(IN_FULL)
    for config in ({"a": 9}, {"a": 1, "b": 1}):
        check.add(PortAtConfig.build(session, declaration, config, 0))
    check.check(session)
    report = session.report()
    assert messages(report).startswith("b starts with 0 at [0]")
    assert report.config == {"a": 1, "b": 1}


def test_the_chance_is_the_share_of_orderings_as_far_apart():
    values = np.arange(10.0)
    splits = [(values[list(some)], np.delete(values, some)) for some in itertools.combinations(range(10), 4)]
    chances = np.array([chance(*split) for split in splits])
    assert [np.mean(chances <= each) for each in chances] == pytest.approx(chances)
    assert chances.min() == pytest.approx(2 / 210)


def test_values_within_the_margin_are_not_apart():
    assert chance(np.zeros(48), np.full(48, 1e-7), margin=1e-6) == 1
    assert chance(np.zeros(48), np.full(48, 1e-5), margin=1e-6) < 1e-27
