"""Reads an NNX module's variables."""

from collections.abc import Container
from typing import Any

import jax
from flax import nnx

from parity.backends.jax.adapter import Path as Path


def flat_values(module: nnx.Module) -> dict[Path, Any]:
    """The value of each variable and plain array."""
    leaves = jax.tree.leaves_with_path(nnx.state(module))
    return {tuple(part.key for part in path if hasattr(part, "key")): leaf for path, leaf in leaves}


def needs_values(module: nnx.Module, filled: Container[Path]) -> bool:
    """Whether an abstract `module` lacks values that neither the transplant nor a new seed supplies."""
    return any(
        path not in filled and not isinstance(variable, nnx.RngState)
        for path, variable in nnx.to_flat_state(nnx.state(module))
    )


def trained_paths(module: nnx.Module) -> set[Path]:
    """Each `nnx.Param`, and the gains of `nnx.WeightNorm`, which it keeps in plain arrays."""
    gains = {(*path, "scales") for path, part in nnx.iter_modules(module) if isinstance(part, nnx.WeightNorm)}
    parameters = {path for path, _ in nnx.to_flat_state(nnx.state(module, nnx.Param))}
    return parameters | {path for path in flat_values(module) if path[:-1] in gains}
