import jax
import numpy as np
from flax import nnx

from chronax.layers import LSTM


def test_the_loops_own_derivative_is_right_to_the_second_order():
    rng = np.random.default_rng(0)
    graph, state = nnx.split(nnx.eval_shape(lambda: LSTM(2, 3, proj_size=2, rngs=nnx.Rngs(0))))
    weights, direction = (jax.tree.map(lambda leaf: rng.normal(size=leaf.shape), state) for _ in range(2))
    x = rng.normal(size=(2, 3, 2))

    def along(distance):
        moved = jax.tree.map(lambda weight, change: weight + distance * change, weights, direction)
        return (nnx.merge(graph, moved)(x + distance)[0] ** 2).sum()

    with jax.enable_x64():
        derivatives = jax.jit(lambda at: jax.jvp(jax.value_and_grad(along), (at,), (1.0,)))
        (low, _), (_, slopes), (high, _) = (np.array(derivatives(at)) for at in (-1e-6, 0.0, 1e-6))
    np.testing.assert_allclose(slopes, (high - low) / 2e-6, rtol=1e-7)
