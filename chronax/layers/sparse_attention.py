"""ProbSparse attention (Zhou et al., 2021): only the queries that stand out attend, so the cost is L log L."""

import math

import jax
import jax.numpy as jnp
import numpy as np

from chronax.layers.dot_product import attention_weights, dot_scores

DENSE_KEYS_A_SAMPLE = 16


def sample_count(length: int, factor: int) -> int:
    """factor·ceil(ln `length`), kept between 1 and `length`."""
    return max(1, min(factor * math.ceil(math.log(length)), length))


def sparsity(q: jax.Array, k: jax.Array, sampled: jax.Array) -> jax.Array:
    """How far each query stands out: the largest of its products with its sampled keys, minus their sum over L_K.

    `q` is `[B, L_Q, H, E]`, `k` `[B, L_K, H, E]`, `sampled` `[L_Q, U]` and the result `[B, H, L_Q]`.
    The U keys are visited in turn, so that no `[B, L_Q, U, H, E]` array is ever held. While L_K is at most a fixed
    multiple of U, one matrix product with all the keys is quicker, and the cost is still L log L.
    """
    (batch, n_queries, n_head, _), n_keys = q.shape, k.shape[1]
    if n_keys <= DENSE_KEYS_A_SAMPLE * sampled.shape[1]:
        products = jnp.take_along_axis(dot_scores(q, k), sampled[None, None], -1, mode="promise_in_bounds")
        return products.max(-1) - products.sum(-1) / n_keys

    queries, keys = jax.lax.collapse(q, 2), jax.lax.collapse(k, 2)

    def with_one_key(column: jax.Array) -> jax.Array:
        terms = queries * keys.at[:, column].get(mode="promise_in_bounds", wrap_negative_indices=False)
        return sum_by_head(jax.lax.collapse(terms, 0, 2), n_head)

    products = jax.lax.map(with_one_key, sampled.T)
    return (products.max(0) - products.sum(0) / n_keys).reshape(batch, n_queries, n_head).mT


def sum_by_head(terms: jax.Array, n_head: int) -> jax.Array:
    """`[N, H · E]` -> `[N, H]`, as a product, which is quicker than a reduction."""
    return terms @ np.eye(n_head, dtype=terms.dtype).repeat(terms.shape[1] // n_head, axis=0)


def running_sum(x: jax.Array, run: int = 8) -> jax.Array:
    """`x.cumsum(1)`, as the sum within each `run` of steps plus that of the runs before. XLA's own is slower."""
    batch, length, width = *x.shape[:2], math.prod(x.shape[2:])
    runs = -(-length // run)
    steps = jnp.pad(x.reshape(batch, length, width), ((0, 0), (0, -length % run), (0, 0)))
    steps = steps.reshape(batch, runs, run, width)
    total = jnp.pad(steps.sum(2, keepdims=True)[:, :-1].cumsum(1), ((0, 0), (1, 0), (0, 0), (0, 0)))
    for index, step in enumerate(jnp.split(steps, run, axis=2)):
        total += jnp.where(np.arange(run)[:, None] >= index, step, 0)
    return total.reshape(batch, runs * run, *x.shape[2:])[:, :length]


def prob_attention(
    q: jax.Array, k: jax.Array, v: jax.Array, *, factor: int, causal: bool, sample_key: jax.Array
) -> jax.Array:
    """Softmax attention for the u sparsest queries of each sample and head, and a summary of `v` for the others.

    `q` and the result are `[B, L_Q, H, E]`; `k` and `v` are `[B, L_K, H, E]`. The summary is the mean of the values or,
    if `causal`, their running sum. Selection looks at every query, so even then the result is not strictly causal.
    """
    batch, n_queries, n_head, _ = q.shape
    n_keys = k.shape[1]
    sampled = jax.random.randint(sample_key, (n_queries, sample_count(n_keys, factor)), 0, n_keys, jnp.int32)
    standing = sparsity(jax.lax.stop_gradient(q), jax.lax.stop_gradient(k), sampled)
    _, active = jax.lax.top_k(standing, sample_count(n_queries, factor))
    rows = (jnp.arange(batch)[:, None, None], jnp.arange(n_head)[:, None], active)

    q, v = q.swapaxes(1, 2), v.swapaxes(1, 2)  # heads first, as the products take them
    chosen = q.at[rows].get(mode="promise_in_bounds", wrap_negative_indices=False, unique_indices=True)
    attended = attention_weights(chosen.swapaxes(1, 2), k, causal=causal, steps=active) @ v
    lazy = running_sum(jax.lax.collapse(v, 0, 2)).reshape(v.shape) if causal else v.mean(2, keepdims=True)
    lazy = jnp.broadcast_to(lazy, q.shape)
    context = lazy.at[rows].set(attended, mode="promise_in_bounds", wrap_negative_indices=False, unique_indices=True)
    return context.swapaxes(1, 2)
