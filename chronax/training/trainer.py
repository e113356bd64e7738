"""Holds a model and its optimiser's state between compiled steps."""

from collections.abc import Callable
from typing import Any, Generic, TypeVar

import jax
import jax.numpy as jnp
import optax
from flax import nnx

from chronax import blocking
from chronax.compiling import Compiled
from chronax.layers.options import at_least
from chronax.training.blocks import BlockedGradient
from chronax.training.objective import KINDS, Gradient, Leaves, Objective, Variables

Model = TypeVar("Model", bound=nnx.Module)


class Trainer(Generic[Model]):
    """Trains a copy of `model`, in train mode. `losses(model, batch)` is `[B]`, and each step lowers its mean.

    A window's loss must not depend on the other windows, except through the model. The gradient of a large batch is
    summed over blocks, unless the model has several BatchNorms or `blocking.needs_whole_batch`. `block` and `threads`
    are as for `Forward`. `losses` may instead return one value for the whole batch, which is then never split.
    """

    def __init__(
        self,
        model: Model,
        optimizer: optax.GradientTransformation,
        losses: Callable[[Model, Any], jax.Array],
        *,
        block: int | None = None,
        threads: int | None = None,
    ) -> None:
        threads = blocking.default_threads() if threads is None else threads
        at_least(1, threads=threads, block=1 if block is None else block)
        model = nnx.clone(model)
        model.train()
        graph, *parts = nnx.split(model, *KINDS)
        self._objective = Objective(graph, tuple(map(jax.tree.structure, parts)), losses)
        self._variables = _copy(Variables(*map(jax.tree.leaves, parts)))
        self._moments, self._moments_tree = jax.tree.flatten(_copy(jax.jit(optimizer.init)(parts[0])))
        self._optimizer, self._block = optimizer, block
        self._blocked = BlockedGradient(self._objective, model, threads)
        self._sizes: dict[Any, int] = {}
        self._step, self._finish = (Compiled(f, donate=(0, 1)) for f in (self._step_whole, self._update))

    @property
    def model(self) -> Model:
        """A copy of the model as it has been trained so far."""
        return self._objective.model(_copy(self._variables))

    def step(self, batch: Any) -> jax.Array:
        """Updates the weights once, and returns the mean loss from before."""
        params, keys, state = self._variables
        if self._blocked.applies and (size := self._block_size(batch)) < blocking.count_windows(batch):
            results = self._finish(params, self._moments, self._blocked(self._variables, batch, size))
        else:
            results = self._step(params, self._moments, keys, state, batch)
        loss, params, self._moments, state = results
        self._variables = Variables(params, keys, state)
        return loss

    def _block_size(self, batch: Any) -> int:
        shapes = tuple(leaf.shape for leaf in jax.tree.leaves(batch))
        if shapes not in self._sizes:
            self._sizes[shapes] = self._blocked.block_size(self._variables, batch, self._block)
        return self._sizes[shapes]

    def _step_whole(self, params: Leaves, moments: Leaves, keys: Leaves, state: Leaves, batch: Any) -> tuple[Any, ...]:
        return self._update(params, moments, [self._objective.gradient(Variables(params, keys, state), batch)])

    def _update(self, params: Leaves, moments: Leaves, shares: list[Gradient]) -> tuple[Any, ...]:
        loss, summed = jax.tree.map(lambda first, *rest: sum(rest, first), *(share[:2] for share in shares))
        weights, slopes = (jax.tree.unflatten(self._objective.trees[0], leaves) for leaves in (params, summed))
        updates, after = self._optimizer.update(slopes, jax.tree.unflatten(self._moments_tree, moments), weights)
        return loss, jax.tree.leaves(optax.apply_updates(weights, updates)), jax.tree.leaves(after), shares[0].state


@jax.jit
def _copy(tree: Any) -> Any:
    """A step overwrites its arrays in place, so they must share no memory with each other or with the caller's."""
    return jax.tree.map(jnp.copy, tree)
