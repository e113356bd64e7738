"""Where a port that was given float64 works in less, and how to make it stay in float64."""

import contextlib
from typing import Any
from unittest import mock

import jax
import jax.numpy as jnp
import numpy as np
from jax._src.interpreters.partial_eval import const_fold_rules
from jax.extend import core

from parity.backends.jax.randomness import sampler_of
from parity.core.numerics import Precision

_WIDER: dict[Any, np.dtype] = {np.dtype(each): np.dtype(float) for each in (np.float32, np.float16, jnp.bfloat16)}
_WIDER[np.dtype(np.complex64)] = np.dtype(np.complex128)
# A float32 zero or mask that these make loses nothing.
_EXACT = frozenset({"broadcast_in_dim", "iota", "reshape", "name"})


def rounds(equation: Any) -> bool:
    """Whether `equation` rounds a value to float32 or less, or reads one that was."""
    if sampler_of(equation) or equation.primitive.name in _EXACT:
        return False
    if bodies := list(core.jaxprs_in_params(equation.params)):
        return any(rounds(inner) for body in bodies for inner in body.eqns)
    variables = [*equation.invars, *equation.outvars]
    if equation.primitive.name == "convert_element_type" and not _is_inexact(variables[0].aval):
        return False
    return any(map(is_narrow, variables))


def is_narrow(variable: Any) -> bool:
    return _is_inexact(variable.aval) and jnp.finfo(variable.aval.dtype).bits < 64


def half_of(variable: Any) -> Precision | None:
    return Precision.half_named(getattr(variable.aval, "dtype", None))


def exact_numbers() -> contextlib.AbstractContextManager[Any]:
    """Meanwhile a trace keeps a Python number as it is written, and does not round it to a narrow type."""
    fold = const_fold_rules[jax.lax.convert_element_type_p]

    def unless_narrow(constants: Any, params: Any, avals: Any) -> Any:
        return None if params["new_dtype"] in _WIDER else fold(constants, params, avals)

    return mock.patch.dict(const_fold_rules, {jax.lax.convert_element_type_p: unless_narrow})


def is_opaque(equation: Any) -> bool:
    """Whether `equation` only takes the types that it was traced with."""
    return equation.primitive.name == "bitcast_convert_type" or any(
        True for _ in core.jaxprs_in_params(equation.params)
    )


def is_narrow_custom_jvp(equation: Any) -> bool:
    return equation.primitive.name == "custom_jvp_call" and rounds(equation)


def widen(value: Any) -> Any:
    """An array or dtype of float32 or less as float64. Anything else is returned as it is."""
    if isinstance(value, np.dtype):
        return _WIDER.get(value, value)
    return value.astype(_WIDER[value.dtype]) if _is_inexact(value) and value.dtype in _WIDER else value


def as_traced(operand: Any, aval: Any) -> Any:
    return operand.astype(aval.dtype) if _is_inexact(operand) and operand.dtype != aval.dtype else operand


def _is_inexact(value: Any) -> bool:
    return hasattr(value, "dtype") and hasattr(value, "shape") and jnp.issubdtype(value.dtype, jnp.inexact)
