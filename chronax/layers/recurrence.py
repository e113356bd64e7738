"""A recurrent cell's loop over time."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp


def recur(
    gates: Callable[[Any, jax.Array, jax.Array], Any],
    update: Callable[[Any, Any, Any], tuple[Any, jax.Array]],
    weights: tuple[Any, Any],
    carry: Any,
    x: jax.Array,
) -> tuple[Any, jax.Array]:
    """Repeats `carry, h = update(others, carry, gates(matrices, x[t], h))`, where `weights` is `(matrices, others)`.

    It returns the last carry and every h. The carry's first array is h, and `gates` must be linear in `matrices`.

    Left to itself, JAX adds to the gradient of the matrices in every step, which for a small batch costs more than the
    products. A change of the matrices acts only through a change of the gates. So the derivative is written in two
    parts: the gates of all steps as one product, and the loop with its matrices held fixed.
    """

    def loop(matrices: Any, others: Any, carry: Any, x: jax.Array, changes: Any = None) -> tuple[Any, jax.Array]:
        def step(carry: Any, inputs: tuple[jax.Array, Any]) -> tuple[Any, jax.Array]:
            now = gates(matrices, inputs[0], jax.tree.leaves(carry)[0])
            now = now if changes is None else derived_as(now, jax.tree.map(jnp.add, now, inputs[1]))
            return jax.checkpoint(update, prevent_cse=False)(others, carry, now)

        return jax.lax.scan(step, carry, (x, changes))

    def derivative(primals: tuple[Any, ...], tangents: tuple[Any, ...]) -> tuple[Any, Any]:
        matrices, others, carry, x = primals
        first = jax.tree.leaves(carry)[0]
        shapes = jax.eval_shape(gates, matrices, x, jnp.zeros((len(x), *first.shape), first.dtype))
        unchanged = jax.tree.map(jnp.zeros_like, shapes)
        result, linear = jax.linearize(lambda *free: loop(matrices, *free), others, carry, x, unchanged)
        previous = jnp.concatenate([first[None], result[1]])[:-1]
        changes = gates(tangents[0], *(jax.lax.collapse(steps, 0, -1) for steps in (x, previous)))
        return result, linear(*tangents[1:], jax.tree.map(lambda flat, like: flat.reshape(like.shape), changes, shapes))

    run = jax.custom_jvp(lambda *arguments: loop(*arguments))
    run.defjvp(derivative)
    return run(*weights, carry, x)


@jax.custom_jvp
def derived_as(value: Any, equal: Any) -> Any:
    """`value`, differentiated as the `equal` expression, whose own value is never computed."""
    return value


derived_as.defjvp(lambda primals, tangents: (derived_as(*primals), tangents[1]))
