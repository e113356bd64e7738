"""An Equinox module as a port. Only a user of Equinox gets here, so it need not be installed."""

import inspect
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import equinox as eqx
import jax
import numpy as np
from flax import nnx

from parity.backends.jax.adapter import Path
from parity.backends.jax.calling import BATCH_AXIS, Conventions, per_sample
from parity.backends.jax.trees import TreeAdapter, arrays_in, with_parameters_of
from parity.core.backend import Build
from parity.core.errors import Unfit, pass_on
from parity.core.numerics import Precision


@dataclass
class _Stateful:
    """A module, and the state that its calls have left."""

    module: eqx.Module
    state: eqx.nn.State


class EquinoxAdapter(TreeAdapter):
    """Its mode is set by `eqx.nn.inference_mode`. A parameter `state` is filled in, and the new state is read back."""

    def __init__(self, module: eqx.Module, conventions: Conventions) -> None:
        target = conventions.call or type(module).__call__
        has_state = bool(_indices(module)) and "state" in inspect.signature(target).parameters
        if any(not arrays_in(index.init) for index in _indices(module)):
            raise Unfit("The Equinox module holds no state. Pass it as it is built, without `make_with_state`.")
        axis_names = {name for part in _parts(module) if (name := getattr(part, "axis_name", None))}
        mapping = (
            per_sample(axis_names.pop() if len(axis_names) == 1 else BATCH_AXIS) if conventions.per_sample else None
        )

        def run(port: _Stateful, /, *args: Any, **kwargs: Any) -> Any:
            def call(*args: Any, **kwargs: Any) -> Any:
                result = pass_on(target, port.module, *args, **kwargs, **({"state": port.state} if has_state else {}))
                return (result[0] if len(result) == 2 else result[:-1], result[-1]) if has_state else (result, None)

            result, state = mapping(call, (0, None))(*args, **kwargs) if mapping else call(*args, **kwargs)
            port.state = state if has_state else port.state
            return result

        function = with_parameters_of(target, run, first=True, without="state" if has_state else "")
        super().__init__(module, function, conventions.batched())
        self.has_modes = any(hasattr(part, "inference") for part in _parts(module))

    def assemble(self, values: Sequence[Any], train: bool, precision: Precision, key: jax.Array) -> _Stateful:
        module = eqx.nn.inference_mode(super().assemble(values, train, precision, key), not train)
        return _Stateful(module, eqx.nn.State(module))

    def read(self, port: _Stateful) -> Mapping[Path, Any]:
        def updated(part: Any) -> Any:
            return eqx.tree_at(lambda index: index.init, part, port.state.get(part)) if _is_index(part) else part

        return arrays_in(jax.tree.map(updated, port.module, is_leaf=_is_index))

    def builds(
        self, construct: Callable[[Any], Any], paths: Collection[Path], generator: np.random.Generator
    ) -> list[Iterator[Build]]:
        def endless() -> Iterator[Build]:
            while True:
                values = arrays_in(construct(nnx.Rngs(int(generator.integers(2**31)))))
                yield {path: np.asarray(values[path]) for path in paths}

        return [endless()]


def _is_index(part: Any) -> bool:
    return isinstance(part, eqx.nn.StateIndex)


def _indices(module: eqx.Module) -> list[Any]:
    return list(filter(_is_index, jax.tree.leaves(module, is_leaf=_is_index)))


def _parts(module: Any) -> Iterator[Any]:
    """`module`, and all the modules inside it."""
    yield module
    for part in jax.tree.leaves(module, is_leaf=lambda each: each is not module and isinstance(each, eqx.Module)):
        yield from _parts(part) if isinstance(part, eqx.Module) else ()
