import jax.numpy as jnp
import pytest
from hypothesis import strategies as st

import parity
from parity.cases.configs import cover, draw_pool
from parity.cases.profiles import PROFILES
from tests.twins import Flax, Torch


def chosen(configs, conditions=(), profile="ci"):
    return cover(draw_pool(configs, 0), [], conditions, PROFILES[profile])


def test_every_value_of_an_option_runs_however_many_there_are():
    names = [f"option {number}" for number in range(20)]
    assert sorted(c["name"] for c in chosen(parity.options(name=names))) == sorted(names)


def test_sizes_run_as_one_odd_and_even_and_conditions_both_ways():
    configs = chosen(parity.options(length=range(1, 30), heads=[1, 2]), [lambda c: c["length"] > 20])
    assert {"one" if c["length"] == 1 else c["length"] % 2 for c in configs} == {"one", 0, 1}
    assert {c["length"] > 20 for c in configs} == {False, True}
    assert len(configs) == 3


def test_the_one_config_of_the_quick_profile_is_not_degenerate():
    (config,) = chosen(parity.options(length=range(1, 9), batch=[1, 3]), profile="quick")
    assert 1 not in config.values()


def median_port(configs):
    return parity.Port(
        configs=configs,
        reference=lambda c: Torch(lambda m, x: x.median(-1).values),
        port=lambda c, rngs: Flax(lambda m, x: jnp.median(x, -1)),
        inputs=lambda c: [(c["batch"], c["length"])],
    )


def test_a_failure_is_shrunk_to_the_smallest_config():
    report = parity.check(median_port(parity.options(length=range(1, 12), batch=range(1, 5))))
    assert report.config == {"length": 2, "batch": 1}


def test_a_strategy_with_no_config_is_not_a_pass():
    assert "The strategy gives no config" in str(parity.check(median_port(st.nothing())))


def test_options_need_values():
    with pytest.raises(ValueError, match="width must be a range, a list or a strategy, with a value in it, got 8"):
        parity.options(width=8)
