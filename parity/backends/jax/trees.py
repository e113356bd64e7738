"""Ports whose weights are a JAX tree: a plain function, a Linen module or an Equinox module."""

import inspect
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from typing import Any

import jax
import numpy as np

from chronax.transplant.mirrors import plain_keys
from parity.backends.jax.adapter import Path
from parity.backends.jax.calling import Caller, Conventions
from parity.backends.jax.randomness import is_key
from parity.core.backend import Build
from parity.core.errors import pass_on
from parity.core.numerics import Precision


def arrays_in(tree: Any) -> dict[Path, Any]:
    """The arrays among the leaves, by the keys, attribute names and indices that lead to them."""
    return {plain_keys(path): leaf for path, leaf in jax.tree.leaves_with_path(tree) if _is_array(leaf)}


def holding(tree: Any, values: Mapping[Path, Any]) -> Any:
    """`tree` with these of its leaves replaced."""
    return jax.tree.map_with_path(lambda path, leaf: values.get(plain_keys(path), leaf), tree)


class TreeAdapter:
    """A port that is `function(weights, *args, **kwargs)`. Other kinds of port change how it is assembled and read.

    It does not mark which tensors are trained. `trained` is set from the reference.
    """

    has_modes = False
    can_edit = False
    random: Collection[Path] = ()

    def __init__(self, weights: Any, function: Callable[..., Any], conventions: Conventions) -> None:
        self.values: Mapping[Path, Any] = {path: _concrete(value) for path, value in arrays_in(weights).items()}
        self._skeleton = holding(weights, dict.fromkeys(self.values, 0))
        self.caller = Caller(function, conventions)
        self.trained: Collection[Path] | None = None

    def assemble(self, values: Sequence[Any], train: bool, precision: Precision, key: jax.Array) -> Any:
        return holding(self._skeleton, dict(zip(self.values, values, strict=True)))

    def read(self, port: Any) -> Mapping[Path, Any]:
        return {}

    def structure_of(self, port: Any) -> Any:
        return None

    def tree(self, values: Mapping[Path, Any]) -> Any:
        return jax.tree.map_with_path(lambda path, leaf: values.get(plain_keys(path)), self._skeleton)

    def flat(self, tree: Any) -> Mapping[Path, Any]:
        return arrays_in(tree)

    def parts(self) -> dict[str, Any]:
        return {}

    def edited(self, path: str, change: Callable[[Any], None]) -> Any:
        raise NotImplementedError

    def builds(
        self, construct: Callable[[Any], Any], paths: Collection[Path], generator: np.random.Generator
    ) -> list[Iterator[Build]]:
        return []


def function_adapter(function: Callable[..., Any], weights: Any, conventions: Conventions) -> TreeAdapter:
    """`weights` is `None` for a function that holds its own. `call_port` gets the function with its weights bound."""
    call = conventions.call

    def bound(weights: Any) -> Callable[..., Any]:
        return lambda *args, **kwargs: pass_on(function, *([weights] * takes_weights), *args, **kwargs)

    def run(weights: Any, /, *args: Any, **kwargs: Any) -> Any:
        return pass_on(call, bound(weights), *args, **kwargs) if call else bound(weights)(*args, **kwargs)

    takes_weights = weights is not None
    return TreeAdapter(
        weights, with_parameters_of(call or function, run, first=bool(call) or takes_weights), conventions
    )


def with_parameters_of(model: Callable[..., Any], function: Any, *, first: bool, without: str = "") -> Any:
    """`function`, which takes the port and then the parameters of `model`, less its `first` one."""
    signature = inspect.signature(model)
    kept = [each for each in signature.parameters.values() if each.name != without]
    kept = kept[1:] if first and kept and kept[0].kind is not inspect.Parameter.VAR_POSITIONAL else kept
    function.__signature__ = inspect.Signature([inspect.Parameter("_port", inspect.Parameter.POSITIONAL_ONLY), *kept])
    return function


def _is_array(leaf: Any) -> bool:
    return isinstance(leaf, jax.Array | np.ndarray | np.generic | jax.ShapeDtypeStruct)


def _concrete(value: Any) -> Any:
    if isinstance(value, jax.ShapeDtypeStruct):
        return np.broadcast_to(np.zeros((), value.dtype), value.shape)
    return value if is_key(value) else np.asarray(value)
