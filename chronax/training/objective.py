"""A model's losses, as a pure function of flat lists of arrays, which cost a compiled call the least."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
from flax import nnx

from chronax.layers.threefry import fused

Leaves = list[jax.Array]
KINDS = (nnx.Param, nnx.RngKey, ...)


class Variables(NamedTuple):
    """`state` is what a call changes: running statistics, and the counts of the random streams."""

    params: Leaves
    keys: Leaves
    state: Leaves


class Gradient(NamedTuple):
    """A loss, its gradient, and the state after the call."""

    loss: jax.Array
    slopes: Leaves
    state: Leaves


@dataclass(frozen=True)
class Objective:
    """`trees` has the structure of each of `KINDS`."""

    graph: nnx.GraphDef
    trees: tuple[Any, ...]
    losses: Callable[[Any, Any], jax.Array]

    def model(self, variables: Variables) -> Any:
        return nnx.merge(self.graph, *map(jax.tree.unflatten, self.trees, variables))

    def __call__(
        self, variables: Variables, batch: Any, edit: Callable[[Any], None] = lambda model: None
    ) -> tuple[jax.Array, Leaves]:
        """The loss of each window or of the batch, and the state after. `edit` changes the model for this call."""
        model = self.model(variables._replace(keys=[fused(key) for key in variables.keys]))
        edit(model)
        losses = self.losses(model, batch)
        if losses.ndim > 1:
            raise ValueError(f"losses must return one value a window, or one for the batch, got shape {losses.shape}.")
        return losses, state_of(model)

    def gradient(self, variables: Variables, batch: Any) -> Gradient:
        """Of the mean loss, over the whole batch at once."""

        def mean_loss(params: Leaves) -> tuple[jax.Array, Leaves]:
            losses, state = self(variables._replace(params=params), batch)
            return losses.mean(), state

        (loss, state), slopes = jax.value_and_grad(mean_loss, has_aux=True)(variables.params)
        return Gradient(loss, slopes, state)


def state_of(model: nnx.Module) -> Leaves:
    return jax.tree.leaves(nnx.state(model, *KINDS)[-1])
