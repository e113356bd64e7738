"""The four ways to write a port: an NNX, Linen or Equinox module, or a function of its weights and inputs."""

import contextlib
import sys
from collections.abc import Callable, Container, Iterator, Mapping
from enum import StrEnum
from typing import Any

import jax
import numpy as np
import torch
from flax import nnx

from parity.backends.jax.adapter import Adapter, Path
from parity.backends.jax.calling import Conventions
from parity.backends.jax.nnx.adapter import NnxAdapter
from parity.backends.jax.nnx.variables import flat_values
from parity.backends.jax.randomness import is_key
from parity.backends.jax.trees import arrays_in, function_adapter
from parity.core.case import Inputs
from parity.core.errors import Unfit, blaming_user, pass_on, summarize
from parity.core.words import dotted, some

_LARGE = 2**14  # elements


class Style(StrEnum):
    NNX = "NNX module"
    LINEN = "Linen module"
    EQUINOX = "Equinox module"
    FUNCTION = "function"


def style_of(port: Any) -> Style | None:
    """Neither Linen nor Equinox is imported for this."""
    if isinstance(port, nnx.Module):
        return Style.NNX
    for style, name in ((Style.LINEN, "flax.linen"), (Style.EQUINOX, "equinox")):
        if name in sys.modules and isinstance(port, sys.modules[name].Module):
            return style
    return Style.FUNCTION if callable(port) and not isinstance(port, type | torch.nn.Module) else None


def adapter_for(port: Any, weights: Any, names: Mapping[Path, str], how: Conventions, example: Inputs) -> Adapter:
    """`weights` is as a converter returns them. `names` gives the reference's path for an NNX port's submodules."""
    match style_of(port):
        case Style.NNX:
            return NnxAdapter(weights, names, how)
        case Style.LINEN:
            from parity.backends.jax.linen import LinenAdapter

            return LinenAdapter(port, weights, how, example)
        case Style.EQUINOX:
            from parity.backends.jax.equinox import EquinoxAdapter

            return EquinoxAdapter(weights, how)
    return function_adapter(port, weights, how)


def hollow(weights: Any, filled: Container[Path]) -> Any:
    """What a converter returned, with its large `filled` arrays made to take no memory. Each case converts them."""
    large = {id(leaf) for path, leaf in _leaves(weights).items() if path in filled and leaf.size > _LARGE}

    def emptied(leaf: Any) -> Any:
        return jax.ShapeDtypeStruct(leaf.shape, leaf.dtype) if id(leaf) in large else leaf

    if not isinstance(weights, nnx.Module):
        return jax.tree.map(emptied, weights)
    graph, state = nnx.split(weights)
    return nnx.merge(graph, jax.tree.map(emptied, state))


class _State(dict[str, np.ndarray]):
    """A state dict that remembers which tensor was read last."""

    last: str | None = None

    def __getitem__(self, key: str) -> np.ndarray:
        self.last = key
        return super().__getitem__(key)


class Converter:
    """Calls the user's `convert` for `port`, and says what is wrong if it raises or returns the wrong thing."""

    def __init__(self, convert: Callable[..., Any], port: Any) -> None:
        self._convert, self._port, self._style = convert, port, style_of(port)

    def weights(self, state: dict[str, np.ndarray]) -> Any:
        """What it returns. If it loads `port` itself, that is put back as it was, and a copy is returned."""
        given, is_wide = _State(state), any(x.dtype == np.float64 for x in state.values())
        state.clear()  # so that a tensor which the converter pops is freed

        def failure(error: Exception) -> Unfit:
            after = f" The last tensor that it read is {given.last}." if given.last and given.last in given else ""
            return Unfit(f"The converter raises {summarize(error)}.{after}")

        with blaming_user(failure), jax.enable_x64(is_wide), self._restoring():
            result = pass_on(self._convert, given)
            return nnx.clone(result) if result is self._port and self._style is Style.NNX else result

    def __call__(self, state: dict[str, np.ndarray]) -> dict[Path, Any]:
        leaves = _leaves(self.weights(state))
        abstract = [path for path, x in leaves.items() if isinstance(x, jax.ShapeDtypeStruct) or is_key(x)]
        return {path: np.asarray(leaves.pop(path)) for path in list(leaves) if path not in abstract}

    def check(self, weights: Any, wanted: Any) -> None:
        """`wanted` has the tree and the shapes that the port needs, if those are known."""
        is_module = self._style in (Style.NNX, Style.EQUINOX)
        if is_module and style_of(weights) is not self._style:
            raise Unfit(f"The converter must return the loaded {self._style}, got {type(weights).__name__}.")
        if self._style is Style.LINEN and not (isinstance(weights, Mapping) and "params" in weights):
            got = (
                f"the keys {some(list(map(str, weights)))}" if isinstance(weights, Mapping) else type(weights).__name__
            )
            raise Unfit(f'The converter must return Linen\'s variables, as {{"params": ...}}, got {got}.')
        for path, leaf in jax.tree.leaves_with_path(weights):
            if isinstance(leaf, torch.Tensor):
                raise Unfit(f"The converter returns a torch tensor at {jax.tree_util.keystr(path)}. Return arrays.")
        if not (given := _leaves(weights)):
            raise Unfit(f"The converter must return the port's weights, got {type(weights).__name__} with no array.")
        needed = given if wanted is None else _leaves(wanted)
        if problems := list(_differences(given, needed)):
            raise Unfit(f"The converter returns the wrong tree: {'; '.join(problems[:4])}.")

    @contextlib.contextmanager
    def _restoring(self) -> Iterator[None]:
        graph = nnx.iter_graph(self._port) if self._style is Style.NNX else ()
        nodes = [node for _, node in graph]
        values = [(node, node.get_raw_value()) for node in nodes if isinstance(node, nnx.Variable)]
        attributes = [(node, dict(vars(node))) for node in nodes if isinstance(node, nnx.Module)]
        try:
            yield
        finally:
            for module, before in attributes:
                vars(module).update(before)
            for variable, value in values:
                if variable.get_raw_value() is not value:
                    variable.set_raw_value(value)


def _leaves(weights: Any) -> dict[Path, Any]:
    return flat_values(weights) if isinstance(weights, nnx.Module) else arrays_in(weights)


def _differences(given: Mapping[Path, Any], needed: Mapping[Path, Any]) -> Iterator[str]:
    def is_weight(leaf: Any) -> bool:
        return hasattr(leaf, "dtype") and jax.dtypes.issubdtype(leaf.dtype, np.inexact)

    for path, leaf in needed.items():
        if is_weight(leaf) and (path not in given or isinstance(given[path], jax.ShapeDtypeStruct)):
            yield f"it lacks {dotted(path)} {list(leaf.shape)}"
        elif is_weight(leaf) and given[path].shape != leaf.shape:
            yield f"{dotted(path)} has shape {list(given[path].shape)}, and the port needs {list(leaf.shape)}"
    yield from (f"the port has no {dotted(path)}" for path in given if path not in needed and is_weight(given[path]))
