"""Scaled dot-product attention, in steps."""

import functools
import math

import jax
import jax.numpy as jnp


@functools.partial(jax.custom_jvp, nondiff_argnums=(1,))
def softmax(scores: jax.Array, axis: int = -1) -> jax.Array:
    """Its derivative is written in terms of its result, which is faster on long windows."""
    # The minimum changes no finite score. It keeps XLA from fusing a product that made the scores (a scaling, or q·k
    # for heads of one feature) with the subtraction of their maximum, which gives NaN for large ones.
    finite = jnp.minimum(scores, jnp.finfo(scores.dtype).max)  # unreachable: it is the largest number
    return jax.nn.softmax(finite, axis)


@softmax.defjvp
def _softmax_jvp(axis: int, primals: tuple[jax.Array], tangents: tuple[jax.Array]) -> tuple[jax.Array, jax.Array]:
    weights, change = softmax(primals[0], axis), tangents[0]
    return weights, weights * (change - (weights * change).sum(axis, keepdims=True))


def dot_scores(q: jax.Array, k: jax.Array) -> jax.Array:
    """q·k as `[B, H, L_Q, L_K]`. With the heads moved first, XLA's CPU product is faster."""
    return q.swapaxes(1, 2) @ k.swapaxes(1, 2).mT


def weighted_values(weights: jax.Array, v: jax.Array) -> jax.Array:
    """`[B, L_Q, H, E]`, from weights `[B, H, L_Q, L_K]` and values `[B, L_K, H, E]`."""
    return (weights @ v.swapaxes(1, 2)).swapaxes(1, 2)


def attention_weights(q: jax.Array, k: jax.Array, *, causal: bool, steps: jax.Array | None = None) -> jax.Array:
    """softmax(q·k / sqrt(E)) as `[B, H, L_Q, L_K]`, from `[B, L_Q, H, E]` and `[B, L_K, H, E]`.

    If `causal`, a query sees the keys up to its own step. `steps`, `[B, H, L_Q]`, gives those if they are not 0, 1, ...
    """
    scores = dot_scores(q / math.sqrt(q.shape[-1]), k)
    if causal:
        steps = jnp.arange(q.shape[1]) if steps is None else steps
        scores = jnp.where(jnp.arange(k.shape[1], dtype=steps.dtype) <= steps[..., None], scores, -jnp.inf)
    return softmax(scores)
