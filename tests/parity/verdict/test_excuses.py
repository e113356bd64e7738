"""Each excuse, from both sides: a right port that needs it, and the nearest wrong port, which it must not save.

The values are drawn. Each port takes `error`, the size of its fault, as an input, so that it is compiled only once.
"""

import dataclasses
import functools
import math
import re
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import torch
from flax import nnx
from hypothesis import given
from hypothesis import strategies as st
from torch import nn

import parity
from parity.backends.torch.reference import LiveReference
from parity.cases.depths import Check
from parity.checks.judging import judge_for
from parity.core.case import Inputs
from parity.core.isolation import isolated
from parity.core.numerics import FLOAT32, FLOAT64
from parity.diagnosis.methods import IN_FULL
from parity.verdict.excuses.order import EXCUSES
from parity.verdict.session import Session
from parity.verdict.sides import Strictness
from parity.verdict.verdicts import GRADIENTS, VALUES
from tests.properties import seeded, seeds, values
from tests.twins import Flax, Torch, linear, rngs

ERRORS = st.integers(3, 8)  # the fault is 10 to the minus this
RIGHT = 99


def sides(reference, port, theirs=None, ours=None):
    """A function from `x` and the fault's exponent to the verdict. `port` also gets the factor 1 + the fault."""

    @functools.cache
    def judge(declared):
        live = LiveReference(Torch(lambda m, x, _: reference(m, x), **theirs or {}), parity.Settings())
        module = Flax(lambda m, x, n: port(m, x, 1 + 10.0 ** -n.astype(x.dtype)), **ours or {})
        return judge_for(
            Session(IN_FULL), live, module, parity.Settings(), Strictness(declared, not declared), [Inputs((), {})]
        )

    def verdict(x, exponent=RIGHT, *, seed=0, probe="normal", mode="eval", numerics=FLOAT64, declared=False, on=None):
        own = on or judge(declared).fork()
        inputs = Inputs((parity.floats(*x.shape), np.array(exponent)), {})
        case = own.sides.cases.draw(inputs, probe, mode, seed)
        case.calls[0].args[0][...] = x
        with isolated():
            return own.verdict(own.expect(case), Check(numerics))

    verdict.judge = judge
    return verdict


def test_the_manual_has_a_paragraph_for_each_excuse_in_order():
    manual = (Path(__file__).parents[3] / "docs/verdicts.md").read_text()
    assert [name.lower() for name in re.findall(r"^### \d+\. (.*)", manual, re.MULTILINE)] == [e.name for e in EXCUSES]


idle = sides(
    lambda m, x: x * 2,
    lambda m, x, factor: x * jnp.where(m.streams.uniform() < factor - 1, 3, 2),
    ours={"streams": rngs()},
)


@seeded(10)
@given(seeds, st.integers(1, 6))
def test_a_draw_is_idle_only_if_no_number_changes_a_result(seed, exponent):
    right = idle(values(seed, (3,)), seed=seed)
    assert (right.passed, right.excuses) == (True, ("idle draw",))
    assert idle(values(seed, (3,)), exponent, seed=seed).failed


selecting = sides(
    lambda m, x: x.topk(2).indices,
    lambda m, x, factor: jnp.argsort(x * factor ** jnp.arange(6))[:-3:-1],
)


@seeded(20)
@given(seeds, ERRORS)
def test_another_selection_is_taken_only_at_a_tie(seed, exponent):
    tied = np.random.default_rng(seed).permutation([3.0, 3, 3, 1, 1, 2])
    assert selecting(tied).passed
    near = np.float32([1 + 2.0**-23, 1, 0.5, 0.4, 0.3, 0.2])  # the fault lifts a lower score over a higher one
    assert selecting(near, min(exponent, 6)).failed


undefined = sides(lambda m, x: x.log(), lambda m, x, factor: jnp.log(x) * factor)


@seeded(10)
@given(seeds, ERRORS)
def test_nan_sets_aside_the_gradients_and_not_the_other_values(seed, exponent):
    x = np.abs(values(seed, (3,))) * [-1, 1, 1] + [0, 2, 0]
    assert list(undefined(x).set_aside) == [GRADIENTS]
    assert undefined(x, exponent).failed
    assert not undefined(-np.abs(x)).passed


centring = sides(lambda m, x: x - x.mean(), lambda m, x, factor: (x - (x[::-1] / len(x)).cumsum()[-1]) * factor)


@seeded(10)
@given(seeds, st.integers(3, 7))
def test_rounding_raises_an_allowance_only_as_far_as_jitter_goes(seed, exponent):
    x = 1e4 + values(seed, (7,))
    assert centring(x, probe="offset").passed
    assert centring(x, probe="offset", numerics=FLOAT32).passed
    assert centring(x, exponent, probe="offset").failed


def test_an_allowance_over_the_ceiling_is_counted_as_an_excuse():
    verdicts = [centring(1e5 + values(seed, (7,)), probe="offset", numerics=FLOAT32) for seed in range(5)]
    assert any("rounding" in verdict.excuses for verdict in verdicts)


computed = sides(lambda m, x: (x.exp().log() > x).float(), lambda m, x, _: (jnp.log(jnp.exp(x)) >= x).astype(x.dtype))
passed_on = sides(
    lambda m, x: (x.flip(0) > x[0]).float(),
    lambda m, x, factor: jnp.where(factor > 1, x[::-1] >= x[0], x[::-1] > x[0]) * 1.0,
)
kinked = sides(lambda m, x: (x - x[0]).abs(), lambda m, x, factor: jnp.abs(x - x[0]) * factor)


@seeded(10)
@given(seeds)
def test_only_a_computed_value_can_tie(seed):
    x = values(seed, (16,))
    assert list(computed(x).set_aside) == [VALUES]
    assert passed_on(x).passed
    assert passed_on(x, 1).failed


@seeded(10)
@given(seeds, ERRORS)
def test_a_kink_excuses_the_gradient_and_not_the_value(seed, exponent):
    x = values(seed, (3,))
    assert not kinked(x).failed
    assert kinked(x, exponent).failed


def roots(reference):
    """The port's root is NaN at a small `x`, as if it had rounded the other way."""
    return sides(lambda m, x: reference(x).sqrt(), lambda m, x, factor: jnp.sqrt(x * x - 1e-7) * factor)


def test_a_root_of_less_than_its_own_rounding_excuses_those_elements_alone():
    x, cancelling = np.array([1e-4, 2, 3]), roots(lambda x: (0.3 + x * x) - 0.3)
    assert list(cancelling(x, numerics=FLOAT32).set_aside) == [VALUES]
    assert cancelling(x, 3, numerics=FLOAT32).failed
    assert cancelling(x, numerics=FLOAT64).failed
    assert roots(lambda x: x * x)(x, numerics=FLOAT32).failed


def test_a_value_on_the_edge_of_its_domain_does_not_excuse_a_missing_clamp():
    clamped = sides(lambda m, x: (x.clamp(-1, 1) / 3 * 3).acos(), lambda m, x, factor: jnp.arccos(x))
    assert clamped(np.array([0.5, 2.0]), numerics=FLOAT32).failed


def test_any_gradient_of_a_repeated_eigenvalues_vectors_is_set_aside():
    def vectors(library, x):
        w, v = library.linalg.eigh(library.outer(x, x) + library.eye(4) / 8)
        return (v * w**-0.5) @ v.T

    def port(m, x, factor):
        return jax.lax.stop_gradient(vectors(jnp, x)) * factor + 1e4 * (x - jax.lax.stop_gradient(x))

    repeated, x = sides(lambda m, x: vectors(torch, x), port), np.array([1.0, 2, 3, 4])
    assert list(repeated(x).set_aside) == [GRADIENTS]
    assert repeated(x, 8).failed


digits = sides(lambda m, x: x * 1.7320508076, lambda m, x, factor: x * math.sqrt(3) * factor)


@seeded(10)
@given(seeds, st.integers(3, 11))
def test_fewer_digits_excuse_that_number_and_nothing_else(seed, exponent):
    x = values(seed, (3,))
    assert (digits(x).passed, digits(x).excuses) == (True, ("fewer digits",))
    assert digits(x, exponent).failed
    assert digits(x, declared=True).failed


TABLE = np.sin(np.arange(1.0, 4))
rounded = sides(
    lambda m, x: x * torch.tensor(TABLE, dtype=x.dtype),
    lambda m, x, factor: x / m.table[...] * factor,
    ours={"table": nnx.Cache(jnp.asarray(1 / TABLE, jnp.float32))},
)


@seeded(5)
@given(seeds, st.integers(3, 11))
def test_a_constant_with_a_twin_is_shared_and_the_rest_is_judged_in_full(seed, exponent):
    shared = sides(
        lambda m, x: x * torch.tensor(TABLE, dtype=x.dtype),
        lambda m, x, factor: x * m.table[...] * factor,
        ours={"table": nnx.Cache(jnp.asarray(TABLE, jnp.float32))},
    )
    right = shared(x := values(seed, (3,)), declared=True)
    assert (right.passed, right.excuses) == (True, ("shared constant",))
    assert shared(x, exponent).failed


@seeded(10)
@given(seeds, st.integers(1, 5))
def test_a_float32_constant_with_no_twin_is_allowed_float32_rounding_and_no_more(seed, exponent):
    x = values(seed, (3,))
    assert (rounded(x).passed, rounded(x).excuses) == (True, ("float32",))
    assert rounded(x, exponent).failed
    assert rounded(x, declared=True).failed


def softmax_of_products(softmax):
    return lambda m, x, factor=1: softmax(x * x[::1] * 100 / 3, -1) * factor


fused = sides(softmax_of_products(torch.softmax), softmax_of_products(jax.nn.softmax))


@seeded(10)
@given(seeds, st.integers(1, 4))
def test_running_unfused_never_saves_a_wrong_port(seed, exponent):
    x = 1e4 * values(seed, (4,))
    assert not fused(x, probe="huge", numerics=FLOAT32).failed
    assert fused(x, exponent, probe="huge", numerics=FLOAT32).failed


def shifted(after_theirs, after_ours):
    """The port's layer adds a constant, which a softmax cancels and an argmax only hides."""
    return sides(
        lambda m, x: after_theirs(m.block(x)),
        lambda m, x, factor: after_ours(m.block(x, factor)),
        {"block": Torch(lambda m, x: m.fc(x), fc=nn.Linear(4, 4))},
        {"block": Flax(lambda m, x, factor: m.fc(x) * factor + 1, fc=linear())},
    )


cancelling = shifted(lambda y: y.softmax(-1), jax.nn.softmax)
hiding = shifted(lambda y: y.argmax(-1), lambda y: y.argmax(-1))
unused = shifted(lambda y: y.new_ones(2), lambda y: jnp.ones(2, y.dtype))


@seeded(10)
@given(seeds, ERRORS)
def test_a_layers_difference_is_harmless_only_if_it_cancels_or_is_unused(seed, exponent):
    x = values(seed, (3, 4))
    for right in (cancelling(x, seed=seed), unused(x, seed=seed)):
        assert (right.passed, right.cancelled) == (True, {"block"})
    assert cancelling(x, exponent, seed=seed).failed
    assert cancelling(x, seed=seed, declared=True).failed
    assert hiding(x, seed=seed).failed


skipping = sides(
    lambda m, x: x * (1 + (torch.rand(1).item() < 0.25)),
    lambda m, x, factor: x * (1 + (m.streams.uniform() > 0.75 / factor)),
    ours={"streams": rngs()},
)


@seeded(10)
@given(st.permutations(range(16)))
def test_the_order_of_the_cases_does_not_change_whether_one_reading_fits_them_all(order):
    def fails(exponent):
        judge = skipping.judge(False).fork()
        return any(skipping(np.ones(2), exponent, seed=seed, on=judge).failed for seed in order)

    assert (fails(RIGHT), fails(0)) == (False, True)


def odds_of_valid_chances(m, x):
    chance = x / (1 + x)
    if (chance > 1).any():
        raise ValueError("A chance is above 1.")
    return chance / (1 - chance.clamp(max=1 - 2**-20))


def test_a_reference_that_refuses_jitter_forgives_no_more_than_its_own_error():
    odds = sides(odds_of_valid_chances, lambda m, x, f: f * (c := x / (1 + x)) / (1 - jnp.minimum(c, 1 - 2**-20)))
    x = np.float32([2**23 - n for n in range(1, 200)] + [3e5, 7e5])
    assert not odds(x, numerics=FLOAT32).failed
    wrong = odds(x, -1, numerics=FLOAT32)
    assert (wrong.failed, wrong.rounding.refused) == (True, True)


def test_jitter_measures_a_distribution_whose_chances_it_takes_past_one():
    """A GPU's division may be off by a unit in the last place, which here changes the mean by a tenth."""

    def mean(m, x, factor):
        chance = jnp.nextafter(jax.lax.stop_gradient(x / (1 + x)), 0)
        return factor * chance / (1 - jnp.minimum(chance, 1 - 2**-23))

    odds = sides(lambda m, x: torch.distributions.NegativeBinomial(1, (x / (1 + x)).detach()).mean, mean)
    strained = odds(np.float32(2**20 + 2**14 * np.arange(200)), numerics=FLOAT32)
    assert (strained.failed, strained.rounding.refused) == (False, False)
    plain = np.float32([0.5, 2, 9])
    assert odds(plain, numerics=FLOAT32).passed
    assert odds(plain, 4, numerics=FLOAT32).failed


def test_overflow_in_float32_sets_a_difference_aside_only_under_extreme_weights():
    power = sides(lambda m, x: x**9, lambda m, x, factor: factor * x**9)

    def verdict(size, extreme):
        judge = power.judge(False).fork()
        case = dataclasses.replace(power(np.full(3, size), 3).expected.case, extreme=extreme)
        with isolated():
            return judge.verdict(judge.expect(case), Check(FLOAT64))

    assert verdict(1e6, extreme=False).failed
    assert verdict(2.0, extreme=True).failed
    unjudged = verdict(1e6, extreme=True)
    assert (unjudged.failed, unjudged.excuses) == (False, ("no finite answer",))
