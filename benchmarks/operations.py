"""Counts the multiplications and additions in the matrix products that a result needs.

A benchmark takes the lower of the two sides' counts, so that a port gains no share by multiplying more than it must.
"""

import math
from collections.abc import Callable
from typing import Any

import jax
import torch
from jax.extend import core
from jax.interpreters.partial_eval import dce_jaxpr
from torch.utils.flop_counter import FlopCounterMode


def operations_in_torch(job: Callable[[], object]) -> int:
    """oneDNN is off meanwhile, because torch's counter does not see into its LSTM."""
    with torch.backends.mkldnn.flags(enabled=False, allow_tf32=None), FlopCounterMode(display=False) as counter:
        job()
    return counter.get_total_flops()


def operations_in_jax(function: Callable[..., Any], *arguments: Any) -> int:
    """Products whose results go unused are left out, as are those with one term, which are plain multiplications."""
    jaxpr = jax.make_jaxpr(function)(*arguments).jaxpr
    needed = [True] * len(jaxpr.outvars)
    return _count(dce_jaxpr(jaxpr, needed)[0], needed)[0]


def _count(jaxpr: core.Jaxpr, needed: list[bool]) -> tuple[int, list[bool]]:
    """The operations behind the `needed` results, and which arguments they read.

    JAX's own pruning takes a function with a custom derivative to read all its arguments, so this looks inside.
    """
    total, live = 0, {id(value) for value, wanted in zip(jaxpr.outvars, needed, strict=True) if wanted}
    for step in reversed(jaxpr.eqns):
        if not any(results := [id(value) in live for value in step.outvars]):
            continue
        read = [True] * len(step.invars)
        if step.primitive is core.primitives.dot_general_p:
            (summed, _), _ = step.params["dimension_numbers"]
            terms = math.prod(step.invars[0].aval.shape[axis] for axis in summed)
            total += 2 * terms * step.outvars[0].aval.size * (terms > 1)
        elif step.primitive is core.primitives.scan_p:
            total += step.params["length"] * _count(step.params["jaxpr"].jaxpr, [True] * len(results))[0]
        elif len(inner := list(core.jaxprs_in_params(step.params))) == 1 and _is_called(inner[0], step):
            operations, read = _count(inner[0], results)
            total += operations
        live |= {id(value) for value, wanted in zip(step.invars, read, strict=True) if wanted}
    return total, [id(value) in live for value in jaxpr.invars]


def _is_called(inner: core.Jaxpr, step: core.JaxprEqn) -> bool:
    return (len(inner.invars), len(inner.outvars)) == (len(step.invars), len(step.outvars))
