"""Calls a port, filling in by name the arguments that torch modules do without: modes and keys."""

import functools
import inspect
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, replace
from typing import Any

import jax
import jax.numpy as jnp
from flax import nnx

from parity.backends.jax.randomness import is_key
from parity.backends.jax.taps import FILLED_KEY, MODE_FLAGS, Label, mark
from parity.core.case import Inputs, Returned, make_calls
from parity.core.errors import pass_on
from parity.core.trees import named_leaves

BATCH_AXIS = "batch"
_KEYS = ("key", "rng")


@dataclass(frozen=True)
class Conventions:
    """How a port is called.

    Attributes:
        call: `(port, *args, **kwargs)` replaces the plain call.
        channels_last: Axis 1 of each image-like input is moved to the end, and moved back in outputs of that rank.
        per_sample: The port is mapped over axis 0 of its inputs.
        left_out: The keys or positions of what it returns that are not compared.
    """

    call: Callable[..., Any] | None = None
    channels_last: bool = False
    per_sample: bool = False
    left_out: Sequence[int | str] = ()

    def batched(self) -> "Conventions":
        return replace(self, per_sample=False)


@dataclass(frozen=True)
class Caller:
    """Calls `function(port, *args, **kwargs)`."""

    function: Callable[..., Any]
    conventions: Conventions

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
        ranks = {x.ndim for x in jax.tree.leaves(calls) if self.conventions.channels_last and _is_image(x)}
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
            function = functools.partial(pass_on, self.function, port)
            mapped = per_sample(BATCH_AXIS)(function, 0) if self.conventions.per_sample else function
            return mapped(*inputs.args, **inputs.kwargs, **filled)

        results = make_calls(call, calls, passed_back, lambda result: self.conventions.left_out)
        outputs = {name: pass_on(jnp.asarray, leaf) for name, leaf in named_leaves(results)}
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


def per_sample(axis_name: Any) -> Callable[[Callable[..., Any], Any], Callable[..., Any]]:
    """`(function, out_axes)` gives `function` mapped over the arrays that have the first array's leading axis.

    Each sample gets its own random keys.
    """

    def mapping(function: Callable[..., Any], out_axes: Any) -> Callable[..., Any]:
        def mapped(*args: Any, **kwargs: Any) -> Any:
            leaves, tree = jax.tree.flatten((args, kwargs))
            arrays = {n: x for n, x in enumerate(leaves) if isinstance(x, jax.Array)}
            size = next((len(x) for x in arrays.values() if x.ndim), 1)
            split = {n: jax.random.split(x, size) if is_key(x) and not x.ndim else x for n, x in arrays.items()}

            def one(own: dict[int, Any]) -> Any:
                args, kwargs = jax.tree.unflatten(tree, [own.get(n, leaf) for n, leaf in enumerate(leaves)])
                return function(*args, **kwargs)

            batched = {n: x for n, x in split.items() if x.shape[:1] == (size,)}
            return pass_on(jax.vmap(one, out_axes=out_axes, axis_name=axis_name, axis_size=size), batched)

        return mapped

    return mapping


def _is_image(value: Any) -> bool:
    return isinstance(value, jax.Array) and value.ndim > 2 and jnp.issubdtype(value.dtype, jnp.inexact)
