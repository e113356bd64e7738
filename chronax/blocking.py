"""Running a model over many windows, a block at a time."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

import jax
import numpy as np

STEPS_A_BLOCK = 4096
MOST_WINDOWS_A_BLOCK = 64


def block_size(steps: int) -> int:
    """How many windows of `steps` values each make a block whose activations stay in the cache: a power of two."""
    return min(MOST_WINDOWS_A_BLOCK, 1 << max((STEPS_A_BLOCK // steps).bit_length() - 1, 0))


def map_blocks(function: Callable[[Any], Any], windows: Any, size: int, *, pad: bool = True) -> jax.Array | np.ndarray:
    """`function(windows)`, computed `size` windows at a time.

    `windows` is a nest of arrays that share their first axis, and `function` returns one array with a row a window.
    The last block is filled with copies of the last window, and their rows are dropped. So a jitted `function` meets
    one shape, and compiles once, whatever the number of windows.

    Pass `pad=False` if a window's result depends on the others in its block, which the copies would change. The last
    block is then shorter, and costs a compilation of its own.

    NumPy arrays give a NumPy result, and are moved to the device a block at a time.
    """
    leaves = jax.tree.leaves(windows)
    counts = {len(leaf) for leaf in leaves}
    if len(counts) != 1 or 0 in counts or size < 1:
        raise ValueError(
            "Blocks need a size of at least 1, and arrays that share a first axis that is not empty; "
            f"got size {size} and shapes {[leaf.shape for leaf in leaves]}."
        )
    (count,) = counts
    outputs = [function(block) for block in _blocks(windows, count, size, pad)]
    return _namespace(leaves).concatenate(outputs)[:count]


def _blocks(windows: Any, count: int, size: int, pad: bool) -> Iterator[Any]:
    for start in range(0, count, size):
        stop = start + size
        rows = np.minimum(np.arange(start, stop), count - 1) if pad and stop > count else slice(start, stop)
        yield jax.tree.map(lambda leaf, rows=rows: leaf[rows], windows)


def _namespace(leaves: Sequence[Any]) -> Any:
    return np if all(isinstance(leaf, np.ndarray) for leaf in leaves) else jax.numpy
