"""The gradient of a batch's mean loss, summed over blocks of windows. Each block makes draws of its own.

A BatchNorm joins all the windows, so the model is cut there, into z = before(x), y = norm(z) and loss = after(x, y).
Only the norm sees the whole batch. The chain rule then runs back through `after`, the norm and `before` in turn. Each
stage traces the whole model, and XLA drops the part that the stage does not need.
"""

import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx

from chronax import blocking
from chronax.compiling import Compiled
from chronax.layers import BatchNorm
from chronax.layers.threefry import fused
from chronax.training.objective import Gradient, Leaves, Objective, Variables, state_of


class BlockedGradient:
    """A thread takes the rows `[blocks, size]`. A row past the end repeats the last window, and counts for nothing."""

    def __init__(self, objective: Objective, model: nnx.Module, threads: int) -> None:
        self._objective, self._threads = objective, threads
        norms = _norms(model)
        joined = {path[:-1] for path, _ in nnx.to_flat_state(nnx.state(model, nnx.BatchStat))}
        self.applies = len(norms) <= 1 and joined == norms.keys() and not blocking.needs_whole_batch(model)
        self._cut = bool(norms)
        stages = self._before, self._norm, self._after, self._norm_back, self._before_back
        self._stages = [Compiled(stage) for stage in stages]

    def block_size(self, variables: Variables, batch: Any, wanted: int | None) -> int:
        """`wanted`, or what suits the cache. It is the whole batch unless the norm, if any, gets one row a window."""
        count = blocking.count_windows(batch)
        traced, (losses, _, inputs) = jax.make_jaxpr(self._call, return_shape=True)(variables, batch, None)
        if not losses.ndim:
            return count
        if len(losses) != count:
            raise ValueError(f"losses must return one value for each of the {count} windows, got {len(losses)}.")
        if [len(z) for z in inputs] != [count] * self._cut:
            return count
        return wanted or blocking.block_size(traced, count, blocking.VALUES_A_BLOCK // 2)  # a value and its gradient

    def __call__(self, variables: Variables, batch: Any, size: int) -> list[Gradient]:
        """Shares that add up to the loss and its gradient. The first has the state."""
        count = blocking.count_windows(batch)
        threads = min(self._threads, -(-count // size))
        rows = list(np.arange(count + -count % (threads * size), dtype=np.int32).reshape(threads, -1, size))
        before, norm, after, norm_back, before_back = self._stages

        def in_threads(stage: Callable[..., Any], *given: Any) -> list[Any]:
            return blocking.in_threads(functools.partial(stage, variables, batch, *given), rows, threads)

        z = in_threads(before) if self._cut else None
        shares, dy = zip(*in_threads(after, z and norm(variables, batch, z)), strict=True)
        if not self._cut:
            return list(shares)
        share, dz = norm_back(variables._replace(state=shares[0].state), batch, z, dy)
        return [share, *shares, *(share for share, _ in in_threads(before_back, dz))]

    def _call(self, variables: Variables, batch: Any, y: jax.Array | None) -> tuple[jax.Array, Leaves, Leaves]:
        """The losses, the state and the norm's inputs, where the norm returns `y`."""
        inputs = []

        class StandIn(BatchNorm):
            def __call__(self, x: jax.Array, *, use_running_average: bool | None = None) -> jax.Array:
                if self.use_running_average if use_running_average is None else use_running_average:
                    return super().__call__(x, use_running_average=True)
                inputs.append(x)
                return x if y is None else y

        def cut(model: nnx.Module) -> None:
            for norm in _norms(model).values():
                object.__setattr__(norm, "__class__", StandIn)

        return *self._objective(variables, batch, cut), inputs

    def _before(self, variables: Variables, batch: Any, rows: jax.Array) -> jax.Array:
        return jax.lax.map(lambda block: self._call(*_block(variables, (batch, None), block))[2][0], rows)

    def _norm(self, variables: Variables, batch: Any, z: Leaves) -> jax.Array:
        (norm,) = _norms(self._objective.model(variables)).values()
        return norm(_joined(z, batch))

    def _after(self, variables: Variables, batch: Any, y: jax.Array | None, rows: jax.Array) -> tuple[Gradient, Any]:
        def losses(own: Variables, block: Any, y: jax.Array | None) -> tuple[jax.Array, Leaves]:
            values, state, _ = self._call(own, block, y)
            return values / blocking.count_windows(batch), state

        return _sum_over_blocks(losses, variables, batch, y, rows)

    def _norm_back(self, variables: Variables, batch: Any, z: Leaves, dy: Leaves) -> tuple[Gradient, jax.Array]:
        def normalise(params: Leaves, z: jax.Array) -> tuple[jax.Array, Leaves]:
            model = self._objective.model(variables._replace(params=params))
            (norm,) = _norms(model).values()
            return norm(z), state_of(model)

        _, pull_back, state = jax.vjp(normalise, variables.params, _joined(z, batch), has_aux=True)
        slopes, dz = pull_back(_joined(dy, batch))
        return Gradient(jnp.zeros(()), slopes, state), dz

    def _before_back(self, variables: Variables, batch: Any, dz: jax.Array, rows: jax.Array) -> tuple[Gradient, None]:
        def effects(own: Variables, block: Any, dz: jax.Array) -> tuple[jax.Array, Leaves]:
            (z,) = self._call(own, block, None)[2]
            return jax.lax.collapse(z * dz, 1).sum(1), []

        share, _ = _sum_over_blocks(effects, variables, batch, dz, rows)
        return share._replace(loss=jnp.zeros(())), None


def _sum_over_blocks(
    function: Callable[..., tuple[jax.Array, Leaves]], variables: Variables, batch: Any, given: Any, rows: jax.Array
) -> tuple[Gradient, Any]:
    """Sums `function(variables, batch, given)`, a value a window. It also returns the gradient of `given`, by block."""

    def add(total: Leaves, block: jax.Array) -> tuple[Leaves, Any]:
        own, windows, part = _block(variables, (batch, given), block)

        def summed(params: Leaves, part: Any) -> tuple[jax.Array, Leaves]:
            values, state = function(own._replace(params=params), windows, part)
            return values.sum(where=block < blocking.count_windows(batch)), state

        (value, state), (slopes, onward) = jax.value_and_grad(summed, (0, 1), has_aux=True)(own.params, part)
        return jax.tree.map(jnp.add, total, slopes), (value, state, onward)

    slopes, (values, states, onward) = jax.lax.scan(add, jax.tree.map(jnp.zeros_like, variables.params), rows)
    return Gradient(values.sum(), slopes, [leaf[0] for leaf in states]), onward


def _block(variables: Variables, arrays: tuple[Any, Any], rows: jax.Array) -> tuple[Variables, Any, Any]:
    keys = [jax.random.fold_in(fused(key), rows[0]) for key in variables.keys]
    first, second = jax.tree.map(lambda leaf: leaf.at[rows].get(mode="clip"), arrays)
    return variables._replace(keys=keys), first, second


def _joined(shares: Leaves, batch: Any) -> jax.Array:
    """`[B, ...]`, from each thread's `[blocks, size, ...]`."""
    return jax.lax.collapse(jnp.concatenate(shares), 0, 2)[: blocking.count_windows(batch)]


def _norms(model: nnx.Module) -> dict[tuple[Any, ...], BatchNorm]:
    return {path: part for path, part in nnx.iter_modules(model) if type(part) is BatchNorm}
