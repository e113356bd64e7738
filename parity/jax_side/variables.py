"""A private copy of a port, taken apart into a structure and a flat list of values."""

from collections.abc import Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx

from parity.jax_side.calling import set_mode
from parity.jax_side.randomness import is_key
from parity.jax_side.taps import instrument
from parity.runs import Precision, is_inexact

Path = tuple[Any, ...]


def flat_values(module: nnx.Module) -> dict[Path, Any]:
    """The value of each variable and plain array."""
    leaves = jax.tree.leaves_with_path(nnx.state(module))
    return {tuple(part.key for part in path if hasattr(part, "key")): leaf for path, leaf in leaves}


def needs_values(module: nnx.Module, filled: Mapping[Path, Any]) -> bool:
    """Whether an abstract `module` lacks values that neither the transplant nor a new seed supplies."""
    return any(
        path not in filled and not isinstance(variable, nnx.RngState)
        for path, variable in nnx.to_flat_state(nnx.state(module))
    )


class Variables:
    """`modules` names the submodules to tap."""

    def __init__(self, module: nnx.Module, modules: Mapping[Path, str]) -> None:
        self._module = nnx.clone(module)
        instrument(self._module, modules)
        self.parameters = {path for path, _ in nnx.to_flat_state(nnx.state(self._module, nnx.Param))}
        self.values = {path: _concrete(value, n) for n, (path, value) in enumerate(flat_values(self._module).items())}
        self._structures: dict[tuple[bool, Precision], Any] = {}
        self.has_modes = self.structure(True, Precision.FLOAT64) != self.structure(False, Precision.FLOAT64)

    def structure(self, train: bool, precision: Precision) -> Any:
        """What `assemble` needs."""
        if (train, precision) not in self._structures:
            module = nnx.clone(self._module)
            set_mode(module, train)
            _set_precision(module, precision)
            graph, state = nnx.split(module)
            self._structures[train, precision] = graph, jax.tree.structure(state)
        return self._structures[train, precision]

    def filled(self, weights: Mapping[Path, np.ndarray], precision: Precision) -> list[Any]:
        values = (weights.get(path, own) for path, own in self.values.items())
        return [precision.cast(value) if is_inexact(value) else value for value in values]


def assemble(structure: Any, values: list[Any]) -> nnx.Module:
    graph, tree = structure
    return nnx.merge(graph, jax.tree.unflatten(tree, values))


def _concrete(value: Any, number: int) -> Any:
    if not isinstance(value, jax.ShapeDtypeStruct):
        return value if is_key(value) else np.asarray(value)
    if is_key(value):
        data = jax.eval_shape(jax.random.key_data, value)
        seeds = np.random.default_rng(number).integers(2**32, size=data.shape, dtype=np.uint32)
        return jax.random.wrap_key_data(seeds, dtype=value.dtype)
    return np.broadcast_to(np.zeros((), value.dtype), value.shape)


def _set_precision(module: nnx.Module, precision: Precision) -> None:
    """Layers such as `nnx.Embed` and the recurrent cells remember the dtype that their weights were built in."""
    for _, part in nnx.iter_modules(module):
        built_in = vars(part).get("param_dtype")
        for name in ("dtype", "param_dtype"):
            dtype = vars(part).get(name)
            is_float = isinstance(dtype, type | np.dtype) and jnp.issubdtype(dtype, jnp.floating)
            if is_float and (dtype == built_in or np.dtype(dtype).itemsize >= 4):
                setattr(part, name, precision.value[0])
