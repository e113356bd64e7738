"""A Flax Linen module as a port."""

import dataclasses
import functools
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from typing import Any

import jax
import numpy as np
from flax import linen, nnx

from parity.backends.jax.adapter import Path
from parity.backends.jax.calling import Caller, Conventions
from parity.backends.jax.taps import MODE_FLAGS
from parity.backends.jax.trees import TreeAdapter, arrays_in
from parity.core.backend import Build
from parity.core.case import Inputs
from parity.core.errors import pass_on
from parity.core.numerics import Precision


class LinenAdapter(TreeAdapter):
    """Binds `module` to its `variables`, so `call_port` can call any of its methods. All but "params" may change."""

    def __init__(self, module: linen.Module, variables: Any, conventions: Conventions, example: Inputs) -> None:
        super().__init__(variables, conventions.call or type(module).__call__, conventions)
        self._module, self._example, self._conventions = module, example, conventions
        self._flags = [field.name for field in dataclasses.fields(module) if field.name in MODE_FLAGS]
        self._flags = [name for name in self._flags if isinstance(getattr(module, name), bool)]
        self._mutable = [*(name for name in variables if name != "params"), "cache"]
        self.has_modes = bool(self._flags)
        self.trained = {path for path in self.values if path[0] == "params"}

    def assemble(self, values: Sequence[Any], train: bool, precision: Precision, key: jax.Array) -> linen.Module:
        flags: dict[str, Any] = {name: MODE_FLAGS[name] == train for name in self._flags}
        module = self._module.clone(**flags)
        variables = super().assemble(values, train, precision, key)
        return module.bind(variables, rngs=_streams(key), mutable=self._mutable)

    def read(self, port: linen.Module) -> Mapping[Path, Any]:
        return arrays_in(port.variables)

    def structure_of(self, port: linen.Module) -> Any:
        return list(self.read(port))

    def tree(self, values: Mapping[Path, Any]) -> Any:
        return super().tree(values)["params"]

    def flat(self, tree: Any) -> Mapping[Path, Any]:
        return arrays_in({"params": tree})

    def builds(
        self, construct: Callable[[Any], Any], paths: Collection[Path], generator: np.random.Generator
    ) -> list[Iterator[Build]]:
        build = jax.jit(functools.partial(initialise, construct(nnx.Rngs(0)), self._conventions, self._example))

        def endless() -> Iterator[Build]:
            while True:
                values = arrays_in(build(jax.random.key(generator.integers(2**31))))
                yield {path: np.asarray(values[path]) for path in paths}

        return [endless()]


def initialise(module: linen.Module, conventions: Conventions, example: Inputs, key: jax.Array) -> Any:
    """The variables that `module.init` gives when it is called as the harness calls it."""
    caller = Caller(conventions.call or type(module).__call__, dataclasses.replace(conventions, per_sample=False))
    inputs = example.map_arrays(lambda _, x: jax.numpy.asarray(x[0] if conventions.per_sample and x.ndim else x))

    def call(bound: linen.Module) -> None:
        caller.outputs(bound, [inputs], False, key, caller.doubtful_keys(example), ())

    return linen.meta.unbox(pass_on(module.init, _streams(key), method=call))


def _streams(key: jax.Array) -> dict[str, jax.Array]:
    """Linen takes any stream that it is not given from "params"."""
    return {name: jax.random.fold_in(key, 2**30 + number) for number, name in enumerate(("params", "dropout"))}
