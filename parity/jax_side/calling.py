"""Calls a port, filling in by name the arguments that torch modules do without: modes and keys."""

import inspect
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
from flax import nnx

from parity.nests import named_leaves
from parity.runs import Inputs

# Each flag's value in train mode.
_MODES = {"deterministic": False, "use_running_average": False, "train": True, "training": True, "is_training": True}
_KEYS = ("key", "rng")


def set_mode(module: nnx.Module, train: bool) -> None:
    flags = {name: value == train for name, value in _MODES.items() if name != "train"}
    module.set_attributes(**flags, raise_if_not_found=False)
    module.train() if train else module.eval()


@dataclass(frozen=True)
class Caller:
    """`adapter(module, *args, **kwargs)` replaces the plain call.

    With `channels_last`, axis 1 of each image-like input is moved to the end, and moved back in outputs of that rank.
    """

    adapter: Callable[..., Any] | None = None
    channels_last: bool = False

    def takes_mode(self, module: nnx.Module, inputs: Inputs) -> bool:
        return any(name in _MODES for name in self._open_parameters(module, inputs))

    def outputs(self, module: Any, inputs: Inputs, train: bool, key: jax.Array) -> dict[str, jax.Array]:
        filled: dict[str, Any] = {}
        for number, name in enumerate(self._open_parameters(module, inputs)):
            if name in _MODES:
                filled[name] = _MODES[name] == train
            else:
                own = jax.random.fold_in(key, number)
                filled[name] = nnx.Rngs(own) if name == "rngs" else own
        ranks = {x.ndim for x in jax.tree.leaves(inputs) if self.channels_last and _is_image(x)}
        inputs = jax.tree.map(lambda x: jnp.moveaxis(x, 1, -1) if ranks and _is_image(x) else x, inputs)
        result = (self.adapter or type(module).__call__)(module, *inputs.args, **inputs.kwargs, **filled)
        outputs = {name: jnp.asarray(leaf) for name, leaf in named_leaves(result)}
        return {name: jnp.moveaxis(y, -1, 1) if y.ndim in ranks else y for name, y in outputs.items()}

    def _open_parameters(self, module: nnx.Module, inputs: Inputs) -> list[str]:
        """The names of the mode and key parameters that `inputs` leaves unset."""
        signature = inspect.signature(self.adapter or type(module).__call__)
        bound = signature.bind_partial(module, *inputs.args, **inputs.kwargs).arguments
        by_name = (inspect.Parameter.POSITIONAL_OR_KEYWORD, inspect.Parameter.KEYWORD_ONLY)
        names = [name for name, parameter in signature.parameters.items() if parameter.kind in by_name]
        if {"query", "value"} & set(names):
            bound["key"] = None  # an attention's key is not a random one
        return [
            name
            for name in names
            if name not in bound and (name in _MODES or name == "rngs" or name.rpartition("_")[2] in _KEYS)
        ]


def _is_image(value: Any) -> bool:
    return isinstance(value, jax.Array) and value.ndim > 2 and jnp.issubdtype(value.dtype, jnp.inexact)
