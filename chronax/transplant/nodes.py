"""Reading an NNX module as a tree. A module or variable that is held twice is seen at both places."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

import jax
import numpy as np
from flax import nnx

Path = tuple[Any, ...]

_NOT_WEIGHTS = (nnx.RngState, nnx.Cache, nnx.Intermediate, nnx.Perturbation)
_ARRAYS = (jax.Array, np.ndarray, jax.ShapeDtypeStruct)


@dataclass(frozen=True, eq=False)
class Foreign:
    """A module of another library. Its type chooses the rule, and the rule reads its options."""

    module: Any
    torch_names: Mapping[str, str] = field(default_factory=dict)  # A child -> what torch may call it.
    sequential: bool = False  # Torch numbers the items of its `layers` directly.


class StandIn(nnx.Module):
    """Takes the place of a foreign module in a mirror."""

    def __init__(self, foreign: Foreign, parts: Mapping[str, Any]) -> None:
        self._foreign_ = foreign
        for name, part in parts.items():
            setattr(self, name, part)


def original(node: Any) -> Any:
    """The module that the user wrote: `node`, or the one that it stands in for."""
    return node._foreign_.module if isinstance(node, StandIn) else node


def names_of(node: Any, child: str) -> tuple[str, ...]:
    """The names under which torch may hold the child `child` of `node`."""
    if isinstance(node, StandIn) and child in node._foreign_.torch_names:
        return node._foreign_.torch_names[child], child
    return (child, "out_proj") if isinstance(node, nnx.MultiHeadAttention) and child == "out" else (child,)


def is_sequential(node: Any) -> bool:
    """Whether `node` holds in `layers` what torch's `Sequential` numbers directly."""
    return node._foreign_.sequential if isinstance(node, StandIn) else isinstance(node, nnx.Sequential)


def is_variable(node: Any) -> bool:
    """Whether `node` is a variable that a transplant must fill."""
    return isinstance(node, nnx.Variable) and not isinstance(node, _NOT_WEIGHTS) and is_array(node.get_value())


def is_array(node: Any) -> bool:
    """Whether `node` is a plain array, concrete or abstract."""
    return not isinstance(node, nnx.Variable) and isinstance(node, _ARRAYS)


def is_sequence(node: Any) -> bool:
    """Whether the children of `node` are numbered."""
    return isinstance(node, list | tuple | nnx.List)


def children(node: Any) -> dict[Any, Any]:
    """What `node` holds that is, or may hold, a weight, in the order of definition."""
    items: Any = ()
    if is_sequence(node):
        items = enumerate(node)
    elif isinstance(node, nnx.Pytree):
        items = () if isinstance(node, nnx.Rngs | nnx.RngStream) else vars(node).items()
    elif isinstance(node, Mapping):
        items = node.items()
    return {
        name: child
        for name, child in items
        if not str(name).startswith("_pytree__")
        and (is_variable(child) or is_array(child) or isinstance(child, nnx.Module) or _is_filled_container(child))
    }


def variables(node: Any) -> Iterator[nnx.Variable]:
    """The weights at or below `node`."""
    return (value for _, value in nnx.iter_graph(node) if is_variable(value))


def leaves(module: nnx.Module) -> dict[Path, Any]:
    """The weights and plain arrays of `module`, by their paths in its state."""
    return {path: leaf for path, leaf in nnx.to_flat_state(nnx.state(module)) if is_variable(leaf) or is_array(leaf)}


def array_of(leaf: Any) -> Any:
    """The value of a variable, or a plain array itself."""
    return leaf.get_value() if isinstance(leaf, nnx.Variable) else leaf


def _is_filled_container(node: Any) -> bool:
    return isinstance(node, list | tuple | Mapping | nnx.Pytree) and bool(children(node))
