"""Writing a source into a port, and reading one back."""

import warnings
from collections.abc import Iterator, Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx

from chronax.transplant import nodes
from chronax.transplant.formulas import Arrays
from chronax.transplant.names import join, split
from chronax.transplant.planning import plan
from chronax.transplant.plans import Plan
from chronax.transplant.problems import Problem, TransplantError


def load(source: Arrays, target: nnx.Module, **options: Any) -> None:
    """Fills `target` with copies of `source`, or raises and changes nothing. The options are those of `plan`.

    Variables keep their dtypes and shardings. Rounding to a narrower float warns; any other loss is an error.
    """
    steps = plan(source, target, **options)
    leaves = _leaves(target, steps)
    values = _cast(
        steps.forward(source),
        {path: jax.dtypes.canonicalize_dtype(leaf.dtype) for path, leaf in leaves.items()},
        {path: keys[0] for path, keys in steps.sources.items()},
    )
    placed = {path: _place(value, leaves[path]) for path, value in values.items()}
    nnx.update(target, nnx.from_flat_state(placed))


def export(target: nnx.Module, like: Arrays, **options: Any) -> dict[str, np.ndarray]:
    """The weights of `target` with the keys, layouts and dtypes of `like`, which supplies what the port lacks."""
    steps = plan(like, target, **options)
    leaves = _leaves(target, steps)
    if abstract := [path for path, leaf in leaves.items() if isinstance(leaf, jax.ShapeDtypeStruct)]:
        raise TypeError(f"Only a module with values can be exported, but {join(*abstract[0])} is abstract.")
    values = {path: np.asarray(leaf) for path, leaf in leaves.items()}
    if parted := list(_parted_ties(steps, values, like)):
        raise TransplantError(parted)
    found = steps.backward(values, like)
    stored = {key: found.get(key, like[key]) for key in dict.fromkeys(steps.canonical.values())}
    cast = _cast(stored, {key: like[key].dtype for key in stored}, {key: key for key in stored})
    return {key: cast[canonical] for key, canonical in steps.canonical.items()}


def _leaves(target: nnx.Module, steps: Plan) -> dict[nodes.Path, Any]:
    return {path: nodes.array_of(node) for path, node in nodes.leaves(target).items() if path in steps.sources}


def _place(value: np.ndarray, old: Any) -> Any:
    if isinstance(old, np.ndarray):
        return value
    return jax.device_put(value, old.sharding if getattr(old, "committed", False) else None)


def _parted_ties(steps: Plan, values: Mapping[nodes.Path, np.ndarray], like: Arrays) -> Iterator[Problem]:
    """Tied tensors whose copies in the port have come to differ."""
    for key, paths in steps.untied:
        pieces = [piece for path in paths for piece in steps.formulas[path].backward(values[path], None, like)]
        tensor = steps.backward({path: values[path] for path in paths}, like)[key]
        for _, value, where in (piece for piece in pieces if piece.key == key):
            at = ... if where is None else where
            if not np.array_equal(value[at], tensor[at], equal_nan=True):
                names = " and ".join(join(*path) for path in paths)
                yield Problem(split(key)[0], f"{key} is one tensor, but its copies in the port's {names} differ.")


def _cast(values: Mapping[Any, np.ndarray], dtypes: Mapping[Any, Any], keys: Mapping[Any, str]) -> dict[Any, Any]:
    """Fresh copies of `values` in `dtypes`. Messages name each by its entry in `keys`."""
    result, problems, rounded = {}, [], []
    for name, value in values.items():
        dtype, key = dtypes[name], keys[name]
        with warnings.catch_warnings(action="ignore"):  # What NumPy would warn of is judged below.
            result[name] = cast = np.array(value, dtype, order="C")
            if dtype == value.dtype or _same_numbers(cast, value):
                continue
        imaginary = np.iscomplexobj(value) and not np.iscomplexobj(cast) and value.imag.any()
        if imaginary or not jnp.issubdtype(dtype, jnp.inexact) or (np.isfinite(cast) != np.isfinite(value)).any():
            problems.append(Problem(split(key)[0], f"{key} has {value.dtype} values that {dtype} cannot hold."))
        else:
            rounded.append(f"{key} from {value.dtype} to {dtype}")
    if problems:
        raise TransplantError(problems)
    if rounded:
        more = f", and {len(rounded) - 1} more" if len(rounded) > 1 else ""
        warnings.warn(
            f"The transplant rounds {rounded[0]}{more}. Use one dtype on both sides to keep every bit.", stacklevel=3
        )
    return result


def _same_numbers(cast: np.ndarray, value: np.ndarray) -> bool:
    wrapped = cast.dtype.kind in "iu" and ((cast < 0) != (value < 0)).any()
    return not wrapped and np.array_equal(cast.astype(value.dtype), value, equal_nan=True)
