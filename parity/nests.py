"""Nests of arrays: tuples, lists, mappings and dataclasses, to any depth."""

import dataclasses
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import jax
import numpy as np
import torch

from parity.runs import Inputs, is_inexact


def named_leaves(nest: Any, name: str = "") -> Iterator[tuple[str, Any]]:
    """Each leaf that is not `None`, in written order, with its place, such as `[0]['mean']`."""
    if dataclasses.is_dataclass(nest) and not isinstance(nest, type | Mapping):
        nest = {field.name: getattr(nest, field.name) for field in dataclasses.fields(nest)}
    if isinstance(nest, Mapping | tuple | list):
        for key, value in nest.items() if isinstance(nest, Mapping) else enumerate(nest):
            yield from named_leaves(value, f"{name}[{key!r}]")
    elif nest is not None:
        yield name, nest


def to_numpy(value: Any) -> Any:
    """A NumPy copy of a torch or JAX array, with half precision widened. Anything else is returned as it is."""
    if isinstance(value, torch.Tensor):
        half = value.dtype in (torch.bfloat16, torch.float16)
        return (value.float() if half else value).numpy(force=True).copy()
    if isinstance(value, np.ndarray | jax.Array) and not jax.dtypes.issubdtype(value.dtype, jax.dtypes.prng_key):
        array = np.array(value)
        return array.astype(np.float32) if is_inexact(array) and array.itemsize < 4 else array
    return value


def input_arrays(inputs: Inputs) -> dict[str, np.ndarray]:
    """The arrays among `inputs`, by a name such as `args[0]`."""
    leaves = jax.tree.leaves_with_path(inputs)
    return {jax.tree_util.keystr(path)[1:]: leaf for path, leaf in leaves if isinstance(leaf, np.ndarray)}


def map_inputs(function: Callable[[str, np.ndarray], Any], inputs: Inputs) -> Inputs:
    """`inputs` with each array replaced by `function(name, array)`."""

    def replace(path: Any, leaf: Any) -> Any:
        return function(jax.tree_util.keystr(path)[1:], leaf) if isinstance(leaf, np.ndarray) else leaf

    return jax.tree.map_with_path(replace, inputs)


def map_leaves(function: Callable[[Any], Any], nest: Any) -> Any:
    """`nest` with `function` applied to each leaf of its tuples, lists and dicts, in written order."""
    if type(nest) is dict:
        return {key: map_leaves(function, value) for key, value in nest.items()}
    if type(nest) in (tuple, list):
        return type(nest)(map_leaves(function, value) for value in nest)
    if isinstance(nest, tuple) and hasattr(nest, "_fields"):
        return type(nest)(*(map_leaves(function, value) for value in nest))
    return function(nest)
