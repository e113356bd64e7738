"""Replaces operations of a traced function by equal ones that XLA runs faster on a CPU, whichever layer made them."""

import functools
import itertools
from collections.abc import Callable
from typing import Any

import jax
from jax.extend import core

# An operation and the one after it, if any -> a function to call in the place of the first.
Rule = Callable[[core.JaxprEqn, core.JaxprEqn | None], Callable[..., Any] | None]

_COLUMNS_FIRST, _ROWS_FIRST = ((((axis,), (0,)), ((), ())) for axis in (0, 1))
_SMALL = 50_000  # values, which stay in the cache
_stored = jax.lax.optimization_barrier  # XLA neither fuses nor reorders operations across it


def rows_first(step: core.JaxprEqn, following: core.JaxprEqn | None) -> Callable[..., Any] | None:
    """aᵀ b, which is the gradient of a dense layer's weights, with the transposition done beforehand.

    XLA's fast kernels take the left matrix only by rows. It is computed as (bᵀ a)ᵀ if that moves fewer values.
    """
    if step.primitive is not core.primitives.dot_general_p or step.params["dimension_numbers"] != _COLUMNS_FIRST:
        return None
    left, right, result = _arrays(step)
    if any(each.ndim != 2 or 1 in each.shape for each in (left, right)):
        return None

    def product(a: jax.Array, b: jax.Array) -> jax.Array:
        rows = _stored(_stored(a).T)
        return _stored(step.primitive.bind(rows, b, **step.params | {"dimension_numbers": _ROWS_FIRST}))

    undone = following and following.primitive is core.primitives.transpose_p and following.invars == step.outvars
    swap = right.size + (-result.size if undone else result.size) < left.size
    return (lambda a, b: product(b, a).T) if swap else product


def draws_once(step: core.JaxprEqn, following: core.JaxprEqn | None) -> Callable[..., Any] | None:
    """A dropout mask or a sample of keys, stored. XLA would hash its random numbers again wherever it is read."""
    if step.params.get("name") not in ("_bernoulli", "_randint"):
        return None
    return lambda *arguments: _stored(step.primitive.bind(*arguments, **step.params))


def outer_products_apart(step: core.JaxprEqn, following: core.JaxprEqn | None) -> Callable[..., Any] | None:
    """A small product with one feature, stored. Fused into the gates of a recurrent cell, it is not vectorised."""
    if step.primitive is not core.primitives.dot_general_p:
        return None
    (left, _, result), ((summed, _), _) = _arrays(step), step.params["dimension_numbers"]
    if [left.shape[axis] for axis in summed] != [1] or result.size > _SMALL:
        return None
    return lambda a, b: _stored(step.primitive.bind(a, b, **step.params))


def cumulative_sums_once(step: core.JaxprEqn, following: core.JaxprEqn | None) -> Callable[..., Any] | None:
    """A cumulative sum, stored. XLA would finish it anew, and unvectorised, for each element that reads it."""
    if step.primitive is not core.primitives.cumsum_p:
        return None
    return lambda x: _stored(step.primitive.bind(x, **step.params))


RULES: tuple[Rule, ...] = (rows_first, draws_once, outer_products_apart, cumulative_sums_once)


def rewritten(function: Callable[..., Any]) -> Callable[..., Any]:
    """`function` of nests of arrays, with `RULES` applied to its operations, also inside loops and calls."""

    @functools.wraps(function)
    def run(*arguments: Any) -> Any:
        traced, shapes = jax.make_jaxpr(function, return_shape=True)(*arguments)
        results = core.jaxpr_as_fun(_rewrite(traced))(*jax.tree.leaves(arguments))
        return jax.tree.unflatten(jax.tree.structure(shapes), results)

    return run


def _rewrite(value: Any) -> Any:
    """A jaxpr, or a parameter of an operation. One that no rule touches is returned itself, for JAX's caches."""
    if isinstance(value, core.ClosedJaxpr):
        return value if (jaxpr := _rewrite(value.jaxpr)) is value.jaxpr else core.ClosedJaxpr(jaxpr, value.consts)
    if not isinstance(value, core.Jaxpr):
        return value
    steps = [_rewrite_step(*pair) for pair in itertools.zip_longest(value.eqns, value.eqns[1:])]
    return value if all(new is old for new, old in zip(steps, value.eqns, strict=True)) else value.replace(eqns=steps)


def _rewrite_step(step: core.JaxprEqn, following: core.JaxprEqn | None) -> core.JaxprEqn:
    for rule in RULES:
        if replacement := rule(step, following):
            (call,) = jax.make_jaxpr(jax.jit(replacement))(*(each.aval for each in step.invars)).eqns
            return call.replace(invars=step.invars, outvars=step.outvars)
    changed = {name: new for name, old in step.params.items() if (new := _rewrite(old)) is not old}
    return step.replace(params=step.params | changed) if changed else step


def _arrays(step: core.JaxprEqn) -> list[Any]:
    """The shapes and types of an operation's arguments, and then of its results."""
    return [each.aval for each in (*step.invars, *step.outvars)]
