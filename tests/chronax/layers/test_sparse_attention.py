import jax
import numpy as np
import pytest

from chronax.layers.sparse_attention import DENSE_KEYS_A_SAMPLE, running_sum, sparsity

RNG = np.random.default_rng(0)


@pytest.mark.parametrize("n_keys", [2 * DENSE_KEYS_A_SAMPLE, 2 * DENSE_KEYS_A_SAMPLE + 1])
def test_both_ways_of_scoring_give_the_measure(n_keys):
    q, k, sampled = RNG.normal(size=(2, 5, 3, 4)), RNG.normal(size=(2, n_keys, 3, 4)), RNG.integers(n_keys, size=(5, 2))
    products = np.einsum("blhe,bluhe->bhlu", q, k[:, sampled])
    with jax.enable_x64():
        measure = jax.jit(sparsity)(q, k, sampled)
    np.testing.assert_allclose(measure, products.max(-1) - products.sum(-1) / n_keys, atol=1e-13, rtol=0)


@pytest.mark.parametrize("length", [1, 8, 19])
def test_running_sum(length):
    x = RNG.integers(-9, 9, (2, length, 3, 2)).astype(np.float32)
    np.testing.assert_array_equal(jax.jit(running_sum)(x), x.cumsum(1))
