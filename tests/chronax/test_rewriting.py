"""Each rule changes the program that it is meant for, and no result."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from chronax import rewriting
from chronax.compiling import Compiled

RNG = np.random.default_rng(0)


def whole_numbers(*shape):
    """Their sums are exact in any order."""
    return RNG.integers(-9, 9, shape).astype(np.float32)


def columns_first(a, b):
    return jax.lax.dot_general(a, b, (((0,), (0,)), ((), ())))


def in_a_loop(a, b):
    return jax.lax.scan(lambda total, scale: (total + jax.jit(columns_first)(scale * a, b), total), a.T @ b, a[0])


def mask(x):
    return jnp.where(jax.random.bernoulli(jax.random.key(0), 0.5, x.shape), x, 0)


def sample(x):
    return x[jax.random.randint(jax.random.key(0), (9,), 0, len(x))]


CHANGED = {
    "narrow left": (rewriting.rows_first, columns_first, [(9, 2), (9, 5)]),
    "narrow right": (rewriting.rows_first, columns_first, [(9, 5), (9, 2)]),
    "square": (rewriting.rows_first, columns_first, [(4, 4), (4, 4)]),
    "square, transposed": (rewriting.rows_first, lambda a, b: columns_first(a, b).T, [(4, 4), (4, 4)]),
    "in a loop": (rewriting.rows_first, in_a_loop, [(9, 2), (9, 5)]),
    "gradient": (rewriting.rows_first, jax.grad(lambda w, x: ((x @ w) ** 2).sum()), [(3, 3), (5, 3)]),
    "mask": (rewriting.draws_once, mask, [(4, 8)]),
    "sample": (rewriting.draws_once, sample, [(7,)]),
    "outer product": (rewriting.outer_products_apart, jnp.matmul, [(4, 1), (1, 3)]),
    "cumulative sum": (rewriting.cumulative_sums_once, lambda x: x.cumsum(1), [(3, 3)]),
}
UNCHANGED = {
    "by rows already": (jnp.matmul, [(2, 9), (9, 5)]),
    "vector": (columns_first, [(9,), (9, 5)]),
    "batch": (jax.vmap(columns_first), [(3, 9, 2), (3, 9, 5)]),
    "large outer product": (jnp.matmul, [(1000, 1), (1, 51)]),
}


def has_barrier(function, arguments):
    return "optimization_barrier" in str(jax.make_jaxpr(rewriting.rewritten(function))(*arguments))


@pytest.mark.parametrize(("rule", "function", "shapes"), CHANGED.values(), ids=CHANGED)
def test_a_rule_applies_and_keeps_values_and_gradients(rule, function, shapes, monkeypatch):
    monkeypatch.setattr(rewriting, "RULES", (rule,))
    arguments = [whole_numbers(*shape) for shape in shapes]

    def slopes(function):
        return jax.grad(lambda given: sum(leaf.sum() for leaf in jax.tree.leaves(function(*given))))(arguments)

    assert has_barrier(function, arguments)
    jax.tree.map(np.testing.assert_array_equal, Compiled(function)(*arguments), function(*arguments))
    jax.tree.map(np.testing.assert_array_equal, slopes(Compiled(function)), slopes(function))


@pytest.mark.parametrize(("function", "shapes"), UNCHANGED.values(), ids=UNCHANGED)
def test_other_products_are_left_alone(function, shapes):
    assert not has_barrier(function, [whole_numbers(*shape) for shape in shapes])


def test_a_custom_derivative_is_kept():
    doubled = jax.custom_jvp(lambda x: x.cumsum())
    doubled.defjvps(lambda tangent, _, x: 2 * tangent)
    assert jax.grad(lambda x: Compiled(doubled)(x).sum())(np.ones(3, np.float32)).tolist() == [2, 2, 2]


def test_a_product_keeps_its_precision_and_type():
    def product(a, b):
        return jax.lax.dot_general(a, b, (((0,), (0,)), ((), ())), "highest", jnp.float32)

    a = whole_numbers(4, 2).astype(jnp.bfloat16)
    assert Compiled(product)(a, a).dtype == jnp.float32
    assert "HIGHEST" in str(jax.make_jaxpr(rewriting.rewritten(product))(a, a))


def test_a_tiny_loop_with_a_barrier_compiles():
    """XLA would hand such a loop to an emitter that does not know barriers."""

    def loop(x):
        return jax.lax.fori_loop(0, 40, lambda _, x: 1 - x @ np.ones((1, 1), np.float32), x)

    assert Compiled(loop)(np.full((1, 1), 3, np.float32)).item() == 3
