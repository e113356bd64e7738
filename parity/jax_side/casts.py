"""Finds where a port that was given float64 works in less."""

from typing import Any

import jax.numpy as jnp
from jax.extend import core, source_info_util

from parity.jax_side.program import Program
from parity.jax_side.randomness import sampler_of


def narrow_places(program: Program) -> list[str]:
    """The first place in each module that rounds a value to float32 or less."""
    places: dict[str, str] = {}
    for step in program.steps:
        if step.scope not in places and (equation := _rounding(step.equation)):
            places[step.scope] = f"{step.scope or 'the top module'}, {source_info_util.summarize(equation.source_info)}"
    return list(places.values())


def _rounding(equation: Any) -> Any:
    if sampler_of(equation):
        return None
    bodies = list(core.jaxprs_in_params(equation.params))
    if bodies:
        return equation if any(_rounding(inner) for body in bodies for inner in body.eqns) else None
    # A float32 zero or mask that is only widened loses nothing.
    exact = equation.primitive.name in ("broadcast_in_dim", "iota", "reshape", "name") or (
        equation.primitive.name == "convert_element_type"
        and not jnp.issubdtype(equation.invars[0].aval.dtype, jnp.inexact)
    )
    stored = equation.primitive.name == "convert_element_type" and _is_narrow(equation.invars[0].aval)
    return equation if not exact and (stored or any(_is_narrow(v.aval) for v in equation.outvars)) else None


def _is_narrow(aval: Any) -> bool:
    return hasattr(aval, "dtype") and jnp.issubdtype(aval.dtype, jnp.inexact) and jnp.finfo(aval.dtype).bits < 64
