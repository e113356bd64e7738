"""Calls a port, filling in by name the arguments that torch modules do without: modes and keys."""

import inspect
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
from flax import nnx

from parity.backends.jax.taps import FILLED_KEY, MODE_FLAGS, Label, mark
from parity.core.case import Inputs, Returned, make_calls
from parity.core.errors import pass_on
from parity.core.trees import named_leaves

_KEYS = ("key", "rng")


@dataclass(frozen=True)
class Caller:
    """Calls `function(port, *args, **kwargs)`.

    With `channels_last`, axis 1 of each image-like input is moved to the end, and moved back in outputs of that rank.
    """

    function: Callable[..., Any]
    channels_last: bool = False

    def takes_mode(self, inputs: Inputs) -> bool:
        return any(name in MODE_FLAGS for name in self._open_parameters(inputs))

    def doubtful_keys(self, inputs: Inputs) -> list[str]:
        """The parameters with a default whose names may or may not mean a random key, as `past_key` does not."""
        return [name for name, optional in self._open_parameters(inputs).items() if optional and name.endswith("_key")]

    def outputs(
        self,
        port: Any,
        calls: Sequence[Inputs],
        train: bool,
        key: jax.Array,
        withheld: Collection[str],
        passed_back: Sequence[Returned],
    ) -> dict[str, jax.Array]:
        """Makes the calls in turn. The parameters in `withheld` keep their defaults."""
        ranks = {x.ndim for x in jax.tree.leaves(calls) if self.channels_last and _is_image(x)}
        keys = (jax.random.fold_in(key, number) for number in range(2**31))

        def call(inputs: Inputs) -> Any:
            filled: dict[str, Any] = {}
            for name in self._open_parameters(inputs):
                if name in MODE_FLAGS:
                    filled[name] = MODE_FLAGS[name] == train
                elif name == "rngs":
                    filled[name] = nnx.Rngs(next(keys))
                elif name not in withheld:
                    filled[name] = mark(next(keys), Label(FILLED_KEY, name))
            inputs = jax.tree.map(lambda x: jnp.moveaxis(x, 1, -1) if ranks and _is_image(x) else x, inputs)
            return pass_on(self.function, port, *inputs.args, **inputs.kwargs, **filled)

        outputs = {
            name: pass_on(jnp.asarray, leaf) for name, leaf in named_leaves(make_calls(call, calls, passed_back))
        }
        return {name: jnp.moveaxis(y, -1, 1) if y.ndim in ranks else y for name, y in outputs.items()}

    def _open_parameters(self, inputs: Inputs) -> dict[str, bool]:
        """The mode and key parameters that `inputs` leaves unset, and whether each has a default."""
        signature = inspect.signature(self.function)
        bound = pass_on(signature.bind_partial, None, *inputs.args, **inputs.kwargs).arguments
        by_name = (inspect.Parameter.POSITIONAL_OR_KEYWORD, inspect.Parameter.KEYWORD_ONLY)
        parameters = {name: each for name, each in signature.parameters.items() if each.kind in by_name}
        if {"query", "value"} & set(parameters):
            bound["key"] = None  # an attention's key is not a random one
        return {
            name: parameter.default is not parameter.empty
            for name, parameter in parameters.items()
            if name not in bound and (name in MODE_FLAGS or name == "rngs" or name.rpartition("_")[2] in _KEYS)
        }


def _is_image(value: Any) -> bool:
    return isinstance(value, jax.Array) and value.ndim > 2 and jnp.issubdtype(value.dtype, jnp.inexact)
