"""Takes an optax transformation's steps on the port's own tree of parameters."""

import itertools
from collections.abc import Collection, Mapping, Sequence
from typing import Any

import jax
import numpy as np
import optax
from jax.extend import core

from parity.backends.jax.adapter import Adapter, Path
from parity.backends.jax.compiling import quick_jit
from parity.backends.jax.equations import within
from parity.backends.jax.program import Program
from parity.core.case import Arrays
from parity.core.errors import pass_on
from parity.core.numerics import Precision
from parity.matching.transfer import Transfer


def optax_steps(
    transformation: Any,
    adapter: Adapter,
    transfer: Transfer,
    trained: Collection[Path],
    weights: Arrays,
    history: Sequence[Arrays],
    stops: Sequence[int],
) -> tuple[Sequence[Arrays], Precision]:
    """The reference's tensors after each number of steps in `stops`, and the precision of the steps.

    The steps take the gradients in `history` in turn, again and again.
    """
    values = {path: value for path, value in transfer.forward(weights).items() if path in trained}
    whole = transfer.backward(values)
    own = [path for path in values if all(key in whole for key in transfer.sources[path])]
    zeros = {**weights, **{key: np.zeros_like(weights[key]) for path in own for key in transfer.sources[path]}}
    offsets = transfer.forward(zeros)

    def tree(flat: Mapping[Path, np.ndarray]) -> Any:
        return adapter.tree({path: Precision.FLOAT64.cast(np.asarray(value)) for path, value in flat.items()})

    def gradient(gradients: Arrays) -> Any:
        moved = transfer.forward(zeros | {key: gradients[key] for key in gradients if key in whole})
        return tree({p: moved[p] - offsets[p] if p in own else np.zeros_like(value) for p, value in values.items()})

    def step(number: Any, carried: tuple[Any, Any, Any]) -> tuple[Any, Any, Any]:
        parameters, state, every = carried
        gradients = jax.tree.map(lambda stacked: stacked[number % len(history)], every)
        updates, state = pass_on(transformation.update, gradients, state, parameters)
        return pass_on(optax.apply_updates, parameters, updates), state, every

    with jax.enable_x64(True):
        parameters, path = tree(values), []
        every = jax.tree.map(lambda *each: np.stack(each), *map(gradient, history))
        carried = parameters, pass_on(quick_jit(transformation.init), parameters), every
        rounds = Program(jax.make_jaxpr(step)(0, carried)).narrow_places()
        carried = quick_jit(step)(0, carried)  # the first step may change the types in the state
        steps = quick_jit(lambda start, stop, carried: jax.lax.fori_loop(start, stop, step, carried))
        for start, stop in itertools.pairwise([1, *stops]):
            carried = pass_on(steps, start, stop, carried)
            path.append(transfer.backward(adapter.flat(carried[0])))
    return path, Precision.FLOAT32 if rounds else Precision.FLOAT64


def optax_horizon(
    transformation: Any, adapter: Adapter, transfer: Transfer, trained: Collection[Path], weights: Arrays
) -> int:
    """The largest number of steps that the transformation's count may be compared with or divided by, or 0."""
    values = adapter.tree({path: value for path, value in transfer.forward(weights).items() if path in trained})
    state = pass_on(jax.eval_shape, transformation.init, values)
    closed = pass_on(jax.make_jaxpr(transformation.update), values, state, values)
    numbers = [
        float(np.max(atom.val))
        for outer in closed.jaxpr.eqns
        for equation in within(outer)
        for atom in equation.invars
        if isinstance(atom, core.Literal) and np.size(atom.val) and np.isrealobj(atom.val)
    ]
    return int(max((n for n in numbers if 8 < n < 2**30 and n == int(n)), default=0))
