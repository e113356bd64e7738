"""A model's forward pass in eval mode, compiled, for any number of windows."""

import dataclasses
import functools
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx

from chronax import blocking
from chronax.compiling import Compiled
from chronax.layers.options import at_least
from chronax.layers.threefry import fused


class Forward:
    """`Forward(model)(windows)` is `model(windows)` in eval mode, with the weights that `model` has now.

    A large batch runs in blocks, unless `blocking.needs_whole_batch`. Every block gets the same draws.

    Args:
        block: the windows in a block. By default, as many as suit a CPU's cache and cores.
        threads: the blocks that run at once. By default, one a core. Under `jax.jit` it must be 1.
    """

    def __init__(self, model: nnx.Module, *, block: int | None = None, threads: int | None = None) -> None:
        self.threads = blocking.default_threads() if threads is None else threads
        at_least(1, threads=self.threads, block=1 if block is None else block)
        graph, state = nnx.split(model)
        self._leaves, structure = jax.tree.flatten(state)
        self._architecture, self._block = _architecture(graph, structure), block
        if self._architecture.is_split is None:
            self._architecture.is_split = not blocking.needs_whole_batch(_in_eval_mode(model))
        self.is_split = self._architecture.is_split

    def __call__(self, windows: Any, seed: int = 0) -> jax.Array:
        """`seed` decides the draws of a model that makes some in eval mode, as the Informer does."""
        if not self.is_split or (size := self.block_size(windows)) >= blocking.count_windows(windows):
            return self.whole(windows, seed)
        return jnp.asarray(
            blocking.map_blocks(lambda part: self.whole(part, seed), windows, size, threads=self.threads)
        )

    def whole(self, windows: Any, seed: int = 0) -> jax.Array:
        """The same, as one block."""
        return self._architecture.compiled(self._leaves, windows, np.uint32(seed % 2**32))

    def block_size(self, windows: Any) -> int:
        """How many of `windows` run together."""
        if self._block:
            return self._block
        shapes, sizes = tuple(leaf.shape for leaf in jax.tree.leaves(windows)), self._architecture.block_sizes
        if shapes not in sizes:
            traced = self._architecture.compiled.plain.trace(self._leaves, windows, np.uint32(0)).jaxpr
            sizes[shapes] = blocking.block_size(traced, blocking.count_windows(windows), self._leaves)
        return sizes[shapes]


def evaluate(model: nnx.Module, windows: Any, key: jax.Array) -> jax.Array:
    """`model(windows)` in eval mode and full precision, drawing from `key` and changing nothing."""
    copy = _in_eval_mode(model)
    reseed(copy, fused(key))
    with jax.default_matmul_precision("highest"):
        return copy(windows)


def reseed(module: nnx.Module, key: jax.Array) -> None:
    """Restarts every random stream of `module`, each from its own part of `key`."""
    streams = [node for _, node in nnx.iter_graph(module) if isinstance(node, nnx.RngStream)]
    for index, stream in enumerate(streams):
        stream.key.set_value(jax.random.fold_in(key, index))
        stream.count.set_value(jnp.zeros((), jnp.uint32))


def _in_eval_mode(model: nnx.Module) -> Any:
    copy = nnx.clone(model)
    copy.eval()
    return copy


@dataclasses.dataclass
class _Architecture:
    """What all models with one graph share, whatever their weights."""

    compiled: Compiled
    is_split: bool | None = None
    block_sizes: dict[Any, int] = dataclasses.field(default_factory=dict)  # by the shapes of the windows


@functools.lru_cache(maxsize=64)
def _architecture(graph: nnx.GraphDef, structure: Any) -> _Architecture:
    """The state is a flat list, which costs a call the least."""

    def forward(leaves: list[jax.Array], windows: Any, seed: jax.Array) -> jax.Array:
        return evaluate(nnx.merge(graph, jax.tree.unflatten(structure, leaves)), windows, jax.random.key(seed))

    return _Architecture(Compiled(forward))
