"""Running a model over many windows, a block at a time.

A block's activations stay in a CPU's cache, and each core can take blocks of its own.
"""

import collections
import functools
import os
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import jax
import numpy as np
from flax import nnx
from jax.extend import core

from chronax.layers.options import at_least
from chronax.models.base import ForecastModel

VALUES_A_BLOCK = 600_000


def block_size(traced: Any, count: int, weights: Sequence[jax.Array], values: int = VALUES_A_BLOCK) -> int:
    """How many of the `count` windows that `traced`, a jaxpr, was traced with make a block: all, or a power of two.

    The arrays of matrix products and loops stand for a block's activations. The largest holds up to `values`. If
    together they hold more than twice that, there are at least two blocks, for a second core. But each block reads all
    the `weights`, so its activations are never fewer than those.
    """
    sizes = list(_activations(traced.jaxpr))
    if not sizes or jax.default_backend() != "cpu":
        return count
    widest, total = max(size for size, _ in sizes), sum(size * repeats for size, repeats in sizes)
    if widest <= values and total <= 2 * values:
        return count
    most = min(count * values // widest, -(-count // 2))
    least = -(-count * sum(leaf.size for leaf in weights) // total)
    return min(1 << max(most.bit_length() - 1, max(least - 1, 0).bit_length()), count)


def needs_whole_batch(model: nnx.Module) -> bool:
    """Whether `model` mixes the windows of a batch, or is multivariate, so that its inputs have no common axis."""
    networks = (part for _, part in nnx.iter_modules(model) if isinstance(part, ForecastModel))
    return any(network.mixes_windows or network.n_series is not None for network in networks)


def default_threads() -> int:
    """One for each core of a CPU that this process may use. An accelerator runs one call at a time."""
    if jax.default_backend() != "cpu":
        return 1
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def map_blocks(
    function: Callable[[Any], Any], windows: Any, size: int, *, pad: bool = True, threads: int = 1
) -> jax.Array | np.ndarray:
    """`function(windows)`, computed `size` windows at a time.

    `windows` is a nest of arrays that share their first axis, and `function` returns one array with a row a window.
    The last block is filled with copies of the last window, and their rows are dropped. So a jitted `function` meets
    one shape, and compiles once, whatever the number of windows.

    Pass `pad=False` if a window's result depends on the others in its block, which the copies would change. The last
    block is then shorter, and costs a compilation of its own.

    NumPy arrays give a NumPy result, and are moved to the device a block at a time. Under `jax.jit`, `threads`
    must be 1.
    """
    count = count_windows(windows)
    at_least(1, size=size)

    def run(start: int) -> Any:
        stop = start + size
        rows = np.minimum(np.arange(start, stop), count - 1) if pad and stop > count else slice(start, stop)
        return function(jax.tree.map(lambda leaf: leaf[rows], windows))

    outputs = in_threads(run, range(0, count, size), threads)
    return _namespace(jax.tree.leaves(windows)).concatenate(outputs)[:count]


def count_windows(windows: Any) -> int:
    """The length of the first axis, which the arrays of `windows` must share."""
    shapes = [leaf.shape for leaf in jax.tree.leaves(windows)]
    if len({shape[:1] for shape in shapes}) != 1 or not shapes[0] or not shapes[0][0]:
        raise ValueError(f"Windows must be arrays that share a first axis that is not empty, got shapes {shapes}.")
    return shapes[0][0]


def in_threads(function: Callable[[Any], Any], items: Sequence[Any], threads: int) -> list[Any]:
    """`function` of each item, in order. JAX runs one thread's calls in turn, and several threads' side by side."""
    if min(threads, len(items)) == 1:
        return [function(item) for item in items]
    settings: Any = jax.config  # these three belong to a thread, so they are handed on
    wide, precision, device = (
        settings.jax_enable_x64,
        settings.jax_default_matmul_precision,
        settings.jax_default_device,
    )

    waiting, results = collections.deque(enumerate(items)), {}

    def work() -> None:
        with jax.enable_x64(wide), jax.default_matmul_precision(precision), jax.default_device(device):
            while waiting:
                try:
                    index, item = waiting.popleft()
                except IndexError:  # another thread took the last one
                    return
                try:
                    results[index] = jax.block_until_ready(function(item))
                except BaseException:
                    waiting.clear()
                    raise

    helpers = [_helpers(threads - 1).submit(work) for _ in range(min(threads, len(items)) - 1)]
    work()
    for helper in helpers:
        if not helper.cancel():  # one that never started has nothing left to do
            helper.result()
    return [results[index] for index in range(len(items))]


@functools.cache
def _helpers(count: int) -> ThreadPoolExecutor:
    """Threads that are kept, because starting one takes as long as a small block."""
    return ThreadPoolExecutor(count, thread_name_prefix="chronax")


def _activations(jaxpr: Any, repeats: int = 1) -> Iterator[tuple[int, int]]:
    """The size of each, and how often it is computed. A product has one: its result or its left matrix, if larger."""
    for step in jaxpr.eqns:
        is_loop = step.primitive is core.primitives.scan_p
        if is_loop:
            yield from ((result.aval.size, repeats) for result in step.outvars)
        elif step.primitive is core.primitives.dot_general_p:
            yield max(step.invars[0].aval.size, step.outvars[0].aval.size), repeats
        for inner in core.jaxprs_in_params(step.params):
            yield from _activations(inner, repeats * step.params["length"] if is_loop else repeats)


def _namespace(leaves: Sequence[Any]) -> Any:
    return np if all(isinstance(leaf, np.ndarray) for leaf in leaves) else jax.numpy
