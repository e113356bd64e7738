import jax
import numpy as np
import pytest

from chronax.layers.threefry import fused


def draws(key):
    first, *_, last = jax.random.split(jax.random.fold_in(key, 2**31 + 5), 3)
    return (
        jax.random.key_data(jax.random.split(first, (2, 3))),
        jax.random.bits(last, (3, 5, 7), "uint32"),
        jax.random.bits(last, (4,), "uint8"),
        jax.random.bernoulli(last, 0.9, (100,)),
        jax.random.randint(first, (), 0, 96),
    )


@pytest.mark.parametrize("partitionable", [True, False])
def test_a_fused_key_draws_what_its_key_draws(partitionable):
    with jax.threefry_partitionable(partitionable):
        key = jax.random.key(7)
        assert (fused(key).dtype != key.dtype) == partitionable
        jax.tree.map(np.testing.assert_array_equal, *jax.jit(lambda key: (draws(fused(key)), draws(key)))(key))


def test_a_key_of_another_kind_is_kept():
    key = jax.random.key(7, impl="rbg")
    assert fused(key) is key
