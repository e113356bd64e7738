"""The gradient of a batch's mean loss, summed over blocks of windows. Each block makes draws of its own.

A BatchNorm joins all the windows through its mean and variance, so the model is cut at the norm's input z:

1. `before` gives z, and each window's moments, from which the batch's follow.
2. `after` gives the loss, and its slopes in z and in the batch's moments.
3. `before_back` carries both slopes back to the weights that made z.

Each stage traces the whole model, and XLA drops the part that the stage does not need.
"""

import functools
import math
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx

from chronax import blocking
from chronax.compiling import Compiled
from chronax.layers.norms import BatchNorm, moments
from chronax.layers.threefry import fused
from chronax.training.objective import Gradient, Leaves, Objective, Variables

Moments = tuple[jax.Array, jax.Array]  # a mean and a variance


class Cut(NamedTuple):
    """What the norm reads: a block's z, and the whole batch's moments. It also holds the slopes in those."""

    z: jax.Array
    moments: Moments


class BlockedGradient:
    """A thread takes the rows `[blocks, size]`. A row past the end repeats the last window, and counts for nothing."""

    def __init__(self, objective: Objective, model: nnx.Module, threads: int) -> None:
        self._objective, self._threads = objective, threads
        norms = _norms(model)
        joined = {path[:-1] for path, _ in nnx.to_flat_state(nnx.state(model, nnx.BatchStat))}
        self.applies = len(norms) <= 1 and joined == norms.keys() and not blocking.needs_whole_batch(model)
        self._cut = bool(norms)
        self._stages = [Compiled(stage) for stage in (self._before, self._after, self._before_back)]

    def block_size(self, variables: Variables, batch: Any, wanted: int | None) -> int:
        """`wanted`, or what suits the cache. It is the whole batch unless the norm, if any, gets one row a window."""
        count = blocking.count_windows(batch)
        traced, (losses, _, inputs) = jax.make_jaxpr(self._call, return_shape=True)(variables, batch)
        if not losses.ndim:
            return count
        if len(losses) != count:
            raise ValueError(f"losses must return one value for each of the {count} windows, got {len(losses)}.")
        if [len(z) for z in inputs] != [count] * self._cut:
            return count
        values = blocking.VALUES_A_BLOCK // 2  # each has a gradient too
        return wanted or blocking.block_size(traced, count, variables.params, values)

    def __call__(self, variables: Variables, batch: Any, size: int) -> list[Gradient]:
        """Shares that add up to the loss and its gradient. The first has the state."""
        count = blocking.count_windows(batch)
        threads = min(self._threads, -(-count // size))
        rows = list(np.arange(count + -count % (threads * size), dtype=np.int32).reshape(threads, -1, size))
        before, after, before_back = (functools.partial(stage, variables, batch) for stage in self._stages)

        def in_threads(stage: Callable[[int], Any]) -> Any:
            return zip(*blocking.in_threads(stage, range(threads), threads), strict=True)

        if not self._cut:
            shares, _ = in_threads(lambda thread: after(rows[thread], None, None))
            return list(shares)
        z, by_window = in_threads(lambda thread: before(rows[thread]))
        shares, slopes = in_threads(lambda thread: after(rows[thread], z[thread], by_window))
        dz, by_block = zip(*slopes, strict=True)
        earlier, _ = in_threads(lambda thread: before_back(rows[thread], dz[thread], by_window, by_block))
        return [*shares, *earlier]

    def _call(
        self, variables: Variables, batch: Any, cut: Cut | None = None, count: int = 0
    ) -> tuple[jax.Array, Leaves, Leaves]:
        """The losses, the state and the norm's inputs. With `cut`, the norm reads that, a part of `count` windows."""
        inputs = []

        class StandIn(BatchNorm):
            def __call__(self, x: jax.Array, *, use_running_average: bool | None = None) -> jax.Array:
                if self.use_running_average if use_running_average is None else use_running_average:
                    return super().__call__(x, use_running_average=True)
                inputs.append(x)
                return x if cut is None else super().__call__(cut.z, use_running_average=False)

            def _observe(self, x: jax.Array) -> Moments:
                assert cut is not None
                self._track(*cut.moments, count * math.prod(x.shape[1:-1]))
                return cut.moments

        def replace_norm(model: nnx.Module) -> None:
            for norm in _norms(model).values():
                object.__setattr__(norm, "__class__", StandIn)

        return *self._objective(variables, batch, replace_norm), inputs

    def _before(self, variables: Variables, batch: Any, rows: jax.Array) -> tuple[jax.Array, Moments]:
        def read(block: jax.Array) -> tuple[jax.Array, Moments]:
            (z,) = self._call(*_block(variables, batch, block))[2]
            return z, moments(_by_window(z), 1)

        return jax.lax.map(read, rows)

    def _after(
        self, variables: Variables, batch: Any, rows: jax.Array, z: jax.Array | None, by_window: Any
    ) -> tuple[Gradient, Any]:
        count = blocking.count_windows(batch)

        def losses(own: Variables, block: Any, cut: Cut | None) -> tuple[jax.Array, Leaves]:
            values, state, _ = self._call(own, block, cut, count)
            return values / count, state

        if z is None:
            return _sum_over_blocks(losses, variables, batch, rows, None)
        for_each_block = jax.tree.map(lambda x: jnp.broadcast_to(x, (len(z), *x.shape)), _pooled(by_window, count))
        return _sum_over_blocks(losses, variables, batch, rows, Cut(z, for_each_block))

    def _before_back(
        self, variables: Variables, batch: Any, rows: jax.Array, dz: jax.Array, by_window: Any, by_block: Any
    ) -> tuple[Gradient, None]:
        count = blocking.count_windows(batch)
        mean, _ = _pooled(by_window, count)
        d_mean, d_variance = (jnp.concatenate(parts).sum(0) for parts in zip(*by_block, strict=True))

        def effects(own: Variables, block: Any, dz: jax.Array) -> tuple[jax.Array, Leaves]:
            """The slope in z of this is the loss's. The variance has no slope in the mean, which is its minimum."""
            (z,) = self._call(own, block)[2]
            through_moments = (d_mean * z + d_variance * jnp.square(z - mean)) / (count * math.prod(z.shape[1:-1]))
            return jax.lax.collapse(z * dz + through_moments, 1).sum(1), []

        share, _ = _sum_over_blocks(effects, variables, batch, rows, dz)
        return share._replace(loss=jnp.zeros(())), None


def _sum_over_blocks(
    function: Callable[..., tuple[jax.Array, Leaves]], variables: Variables, batch: Any, rows: jax.Array, given: Any
) -> tuple[Gradient, Any]:
    """Sums `function(variables, windows, part)`, a value a window. `given` and its gradient have a part a block."""

    def add(total: Leaves, item: tuple[jax.Array, Any]) -> tuple[Leaves, Any]:
        block, part = jax.lax.optimization_barrier(item)
        own, windows = _block(variables, batch, block)

        def summed(params: Leaves, part: Any) -> tuple[jax.Array, Leaves]:
            values, state = function(own._replace(params=params), windows, part)
            return values.sum(where=block < blocking.count_windows(batch)), state

        (value, state), (slopes, onward) = jax.value_and_grad(summed, (0, 1), has_aux=True)(own.params, part)
        # Without the barrier XLA computes the slope in the loop that stacks it, which it does not vectorise.
        return jax.tree.map(jnp.add, total, slopes), (value, state, jax.lax.optimization_barrier(onward))

    start = jax.tree.map(jnp.zeros_like, variables.params)
    slopes, (values, states, onward) = jax.lax.scan(add, start, (rows, given))
    return Gradient(values.sum(), slopes, [leaf[0] for leaf in states]), onward


def _block(variables: Variables, batch: Any, rows: jax.Array) -> tuple[Variables, Any]:
    keys = [jax.random.fold_in(fused(key), rows[0]) for key in variables.keys]
    return variables._replace(keys=keys), jax.tree.map(lambda leaf: leaf.at[rows].get(mode="clip"), batch)


def _by_window(z: jax.Array) -> jax.Array:
    return z.reshape(len(z), -1, z.shape[-1])


def _pooled(by_window: list[Moments], count: int) -> Moments:
    """The moments `[C]` of `count` windows, from each thread's `[blocks, size, 1, C]`."""
    means, variances = (
        jax.lax.collapse(jnp.concatenate(parts), 0, 3)[:count] for parts in zip(*by_window, strict=True)
    )
    mean, spread = moments(means, 0)
    return mean[0], spread[0] + variances.mean(0)


def _norms(model: nnx.Module) -> dict[tuple[Any, ...], BatchNorm]:
    return {path: part for path, part in nnx.iter_modules(model) if type(part) is BatchNorm}
