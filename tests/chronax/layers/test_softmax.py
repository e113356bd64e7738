import jax
import numpy as np

from chronax.layers.dot_product import softmax


def test_large_scores_from_a_product_give_all_the_weight_to_the_largest():
    q, k = np.random.default_rng(0).normal(scale=1e5, size=(2, 4, 5, 1)).astype(np.float32)
    weights = jax.jit(lambda q, k: softmax(q @ k.mT))(q, k)
    np.testing.assert_array_equal(weights, np.eye(5)[(q @ k.mT).argmax(-1)])
