"""Reading an NNX module as a tree. A module or variable that is held twice is seen at both places."""

from collections.abc import Iterator, Mapping
from typing import Any

import jax
import numpy as np
from flax import nnx

Path = tuple[Any, ...]

_NOT_WEIGHTS = (nnx.RngState, nnx.Cache, nnx.Intermediate, nnx.Perturbation)
_ARRAYS = (jax.Array, np.ndarray, jax.ShapeDtypeStruct)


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
