"""Endless, independent builds of an NNX port, to compare initial values."""

from collections.abc import Callable, Collection, Iterator
from typing import Any

import jax
import numpy as np
from flax import nnx

from parity.backends.jax.compiling import quick_jit
from parity.backends.jax.nnx.variables import Path, flat_values
from parity.backends.jax.program import Program, Step
from parity.backends.jax.randomness import sampler_of
from parity.cases.variates import new_variate
from parity.core.backend import Build
from parity.core.isolation import isolated
from parity.core.runs import Draw

Constructor = Callable[[nnx.Rngs], Any]


def real_builds(construct: Constructor, paths: Collection[Path], generator: np.random.Generator) -> Iterator[Build]:
    """Runs the constructor as a user does. That compiles a sampler for each shape, which takes seconds."""
    while True:
        seed = _seed(generator)
        with isolated(seed), jax.enable_x64(False):
            values = flat_values(construct(nnx.Rngs(jax.random.key(seed))))
        yield {path: np.asarray(values[path]) for path in paths}


def quick_builds(construct: Constructor, paths: Collection[Path], generator: np.random.Generator) -> Iterator[Build]:
    """Traces the constructor and hands its samplers NumPy's numbers, so that no generator is compiled."""

    def tensors(seed: jax.Array) -> list[jax.Array]:
        values = flat_values(construct(nnx.Rngs(jax.random.key(seed))))
        return [values[path] for path in paths]

    try:
        with jax.enable_x64(False):
            program = Program(jax.make_jaxpr(tensors)(np.uint32(0)))
    except jax.errors.JAXTypeError:
        yield from real_builds(construct, paths, generator)
        return

    @quick_jit
    def evaluate(seed: jax.Array, variates: list[Any]) -> list[Any]:
        return program.evaluate([seed], variates, lambda value, _: value)[0]

    while True:
        with jax.enable_x64(False):
            values = evaluate(np.uint32(_seed(generator)), [_variate(step, generator) for step in program.draws])
        yield dict(zip(paths, map(np.asarray, values), strict=True))


def _variate(step: Step, generator: np.random.Generator) -> np.ndarray | None:
    """`None` lets the rare sampler of integers or complex numbers draw for itself."""
    sampler, result = sampler_of(step.equation), step.equation.outvars[0].aval
    assert sampler
    if sampler.family in ("integer", "permutation") or result.dtype.kind == "c":
        return None
    return new_variate(Draw(sampler.family, result.shape, step.scope), generator)


def _seed(generator: np.random.Generator) -> int:
    return int(generator.integers(2**32))
