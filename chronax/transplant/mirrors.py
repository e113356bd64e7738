"""Mirrors: abstract NNX modules with the names and shapes of a Linen or Equinox port, for the rules to fill."""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from flax import nnx

from chronax.transplant.nodes import Foreign, Path, StandIn, is_array


class Mirror(NamedTuple):
    """`plan(source, module).forward(source)[path]` is the value of the leaf of `tree` at `paths[path]`."""

    module: nnx.Module
    paths: dict[Path, Path]  # A variable of `module` -> the plain keys that lead to its leaf.
    tree: Any  # Linen's abstract variables, or the Equinox module.


class Weight(NamedTuple):
    """The leaf at `origin` in the tree, which the mirror holds at `path` as a variable of type `kind`."""

    path: Path  # Integers are the indices of lists, and all other keys are strings.
    origin: Path
    leaf: Any
    kind: type[nnx.Variable]


def build(tree: Any, weights: Iterable[Weight], modules: Mapping[Path, Foreign]) -> Mirror:
    """The mirror of `tree`. `modules` says what stands at each path of the mirror that is no mere container."""
    held = list(weights)
    return Mirror(_node((), held, modules), {weight.path: weight.origin for weight in held}, tree)


def plain_keys(path: Iterable[Any]) -> Path:
    """A JAX key path as the names and indices themselves."""
    return tuple(next(getattr(key, field) for field in ("key", "name", "idx") if hasattr(key, field)) for key in path)


def is_weight(leaf: Any) -> bool:
    """Whether `leaf` is an array, other than a random key, a flag or a counter."""
    if not is_array(leaf) or jax.dtypes.issubdtype(leaf.dtype, jax.dtypes.prng_key):
        return False
    return bool(leaf.shape) or jnp.issubdtype(leaf.dtype, jnp.inexact)


def _node(path: Path, weights: list[Weight], modules: Mapping[Path, Foreign]) -> Any:
    if clash := [weight for weight in weights if weight.path == path]:
        if len(weights) > 1:
            first, second = (".".join(map(str, weight.origin)) for weight in weights[:2])
            raise ValueError(f"The port's {first} and {second} would have one name in torch. Rename one of them.")
        return clash[0].kind(jax.ShapeDtypeStruct(clash[0].leaf.shape, clash[0].leaf.dtype))
    below: dict[Any, list[Weight]] = defaultdict(list)
    for weight in weights:
        below[weight.path[len(path)]].append(weight)
    parts = {key: _node((*path, key), held, modules) for key, held in below.items()}
    if parts and all(isinstance(key, int) for key in parts):
        return nnx.List([parts.get(index) for index in range(max(parts) + 1)])
    return StandIn(modules.get(path, Foreign(None)), parts)
