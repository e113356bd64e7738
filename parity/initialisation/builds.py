"""Endless, independent builds of either side. A build maps a name to each tensor's initial value."""

from collections.abc import Callable, Collection, Iterator
from typing import Any
from unittest import mock

import jax
import numpy as np
import torch
from flax import nnx
from torch import nn

from parity.isolation import isolated
from parity.jax_side.compiling import quick_jit
from parity.jax_side.program import Program, Step
from parity.jax_side.randomness import sampler_of
from parity.jax_side.variables import Path, flat_values
from parity.runs import Draw
from parity.torch_side.dispatch import EagerMode
from parity.torch_side.randomness import new_variate

Build = dict[Any, np.ndarray]
Constructor = Callable[[nnx.Rngs], Any]


class _OwnStream(EagerMode):
    """Draws go on from torch's generator as it is now, however often a constructor reseeds it."""

    def __init__(self) -> None:
        super().__init__()
        self._state = torch.get_rng_state()

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if torch.Tag.nondeterministic_seeded not in func.tags:
            return func(*args, **kwargs)
        torch.set_rng_state(self._state)
        result = func(*args, **kwargs | ({"generator": None} if "generator" in kwargs else {}))
        self._state = torch.get_rng_state()
        return result


def torch_builds(construct: Callable[[], nn.Module], generator: np.random.Generator) -> Iterator[Build]:
    """Keyed as the state dict."""
    while True:
        with isolated(_seed(generator)), mock.patch.object(np.random, "seed"), _OwnStream():
            state = construct().state_dict()
        yield {key: _view(value) for key, value in state.items() if isinstance(value, torch.Tensor)}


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


def _view(tensor: torch.Tensor) -> np.ndarray:
    return (tensor.float() if tensor.dtype is torch.bfloat16 else tensor).numpy(force=True)
