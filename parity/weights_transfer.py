"""The transplant's torch-facing edge: modules and tensors in, and a state dict out."""

from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
import torch
from flax import nnx

import chronax.transplant
from chronax.transplant.names import Table
from parity.core.arrays import to_numpy, to_torch

Reference = torch.nn.Module | Mapping[str, Any]


def describe(reference: Reference) -> tuple[dict[str, np.ndarray], dict[str, tuple[str, ...]] | None, dict[str, str]]:
    """The `source`, `types` and `aliases` that `chronax.transplant` takes. A state dict has no types: None.

    The arrays are views of the tensors that are on the CPU, and tied keys share one array.
    """
    state = _state(reference)
    source: dict[str, np.ndarray] = {}
    aliases: dict[str, str] = {}
    first_keys: dict[Any, str] = {}
    for key, value in state.items():
        if not isinstance(value, torch.Tensor):
            if not _is_extra_state(key):
                source[key] = value
            continue
        if torch.nn.parameter.is_lazy(value) or value.is_meta:
            raise ValueError(f"{key} has no values yet. Call a lazy module once, or load weights into a meta one.")
        first = first_keys.setdefault(memory_of(value), key)
        if first != key:
            aliases[key] = first
        source[key] = to_numpy(value) if first == key else source[first]
    if not isinstance(reference, torch.nn.Module):
        return source, None, aliases
    modules = reference.named_modules(remove_duplicate=False)
    return source, {path: _class_names(module) for path, module in modules}, aliases


def transplant(
    reference: Reference, port: nnx.Module, *, rename: Table | None = None, ignore: Iterable[str] = ()
) -> None:
    """Copies the weights of a torch module or state dict into `port`: all of them, or none and a `TransplantError`."""
    source, types, aliases = describe(reference)
    chronax.transplant.load(source, port, types=types, aliases=aliases, rename=rename, ignore=ignore)


def export(
    port: nnx.Module, like: Reference, *, rename: Table | None = None, ignore: Iterable[str] = ()
) -> dict[str, Any]:
    """The weights of `port` as a state dict that `like` loads strictly. `like` supplies what the port does not hold."""
    source, types, aliases = describe(like)
    arrays = chronax.transplant.export(port, source, types=types, aliases=aliases, rename=rename, ignore=ignore)
    tensors = {key: to_torch(array) for key, array in arrays.items() if key not in aliases}
    return {key: tensors.get(aliases.get(key, key), value) for key, value in _state(like).items()}


def _state(reference: Reference) -> Mapping[str, Any]:
    if isinstance(reference, torch.nn.Module):
        return reference.state_dict(keep_vars=True)
    if isinstance(reference, nnx.Module) or not isinstance(reference, Mapping):
        hint = " Are the arguments swapped?" if isinstance(reference, nnx.Module) else ""
        raise TypeError(f"The reference must be a torch module or a state dict, got {type(reference).__name__}.{hint}")
    return reference


def memory_of(tensor: torch.Tensor) -> Any:
    """Equal for tensors that are tied: the same elements in the same order, trained in both places or in neither."""
    if tensor.layout != torch.strided or not tensor.numel():
        return id(tensor)
    place = tensor.device, tensor.data_ptr(), tensor.dtype, tensor.shape, tensor.stride()
    return *place, tensor.is_conj(), tensor.requires_grad


def _is_extra_state(key: object) -> bool:
    return isinstance(key, str) and key.rpartition(".")[2] == "_extra_state"


def _class_names(module: torch.nn.Module) -> tuple[str, ...]:
    """A scripted or traced module keeps only the name of the class that it was made from."""
    names = tuple(kind.__name__ for kind in type(module).__mro__)
    return (module.original_name, *names) if isinstance(module, torch.jit.ScriptModule) else names
