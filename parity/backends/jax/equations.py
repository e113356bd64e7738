"""Reads and rewrites single equations of a jaxpr."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend import core

from parity.backends.jax.casts import exact_numbers
from parity.backends.jax.randomness import is_key
from parity.backends.jax.taps import read_label

_KEY_PLUMBING = frozenset({"random_unwrap"})  # it gives a key's bits, which are not random numbers


def within(equation: Any) -> Iterator[Any]:
    """`equation`, and all those inside it."""
    yield equation
    for body in core.jaxprs_in_params(equation.params):
        for inner in body.eqns:
            yield from within(inner)


def is_draw(equation: Any) -> bool:
    """Whether it is a primitive that turns a key into numbers."""
    is_plain = equation.primitive.name not in _KEY_PLUMBING and not list(core.jaxprs_in_params(equation.params))
    takes_key = any(is_key(atom.aval) for atom in equation.invars)
    return is_plain and takes_key and not any(is_key(variable.aval) for variable in equation.outvars)


def number_in(value: Any) -> float | None:
    """The float that a constant is, if it is one."""
    return float(np.asarray(value).item()) if np.size(value) == 1 and np.asarray(value).dtype.kind == "f" else None


def literals_of(equation: Any) -> set[float | None]:
    return {number_in(atom.val) for atom in equation.invars if isinstance(atom, core.Literal)}


def work_of(equation: Any) -> int:
    """How many numbers it computes."""
    inner = sum(work_of(each) for body in core.jaxprs_in_params(equation.params) for each in body.eqns)
    return inner * equation.params.get("length", 1) or sum(getattr(v.aval, "size", 0) for v in equation.outvars)


def label_of(equation: Any) -> str | None:
    label = equation.params.get("name") if equation.primitive.name == "name" else None
    return label if read_label(label) else None


def selection_axis(equation: Any) -> int | None:
    params: Mapping[str, Any] = equation.params
    if equation.primitive.name == "top_k":
        return params.get("axis", -1)
    is_argsort = equation.primitive.name == "sort" and len(equation.outvars) > 1
    return params["dimension"] if is_argsort and jnp.issubdtype(equation.outvars[-1].aval.dtype, jnp.integer) else None


def impose(indices: Any, axis: int, operands: Sequence[Any], results: Sequence[Any]) -> list[Any]:
    """The results of a top-k or a sort that took `indices`, wherever those are not negative."""
    indices = jnp.moveaxis(indices, -1, axis)
    taken = [jnp.take_along_axis(x, jnp.maximum(indices, 0), axis) for x in operands[: len(results) - 1]]
    pairs = zip([*taken, indices], results, strict=True)
    return [jnp.where(indices < 0, own, other.astype(own.dtype)) for other, own in pairs]


def operand_types(equation: Any) -> list[Any]:
    return [jax.ShapeDtypeStruct(v.aval.shape, v.aval.dtype, weak_type=v.aval.weak_type) for v in equation.invars]


def redraw(rebuild: Callable[..., Any], variate: Any, parameters: Sequence[Any], equation: Any) -> Any:
    return rebuild(variate, *parameters).astype(equation.outvars[0].aval.dtype)


def unroll(scan: Any) -> Any:
    """A jaxpr that computes `scan` with no loop."""
    body, length = scan.params["jaxpr"], scan.params["length"]
    sliced = sum(outer.aval.ndim > inner.ndim for outer, inner in zip(scan.invars, body.in_avals, strict=True))
    carried = sum(outer.aval.ndim == inner.ndim for outer, inner in zip(scan.outvars, body.out_avals, strict=True))
    fixed = len(scan.invars) - carried - sliced

    def loop(*operands: Any) -> list[Any]:
        carry, results = operands[fixed : fixed + carried], {}
        for index in reversed(range(length)) if scan.params["reverse"] else range(length):
            rows = [jax.lax.index_in_dim(x, index, keepdims=False) for x in operands[fixed + carried :]]
            result = core.jaxpr_as_fun(body)(*operands[:fixed], *carry, *rows)
            carry, results[index] = result[:carried], result[carried:]
        return [*carry, *map(jnp.stack, zip(*(results[index] for index in range(length)), strict=True))]

    with exact_numbers():
        return jax.make_jaxpr(loop)(*operand_types(scan))
