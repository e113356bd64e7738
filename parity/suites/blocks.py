"""Declarations for a port in progress: one for each block of a neuralforecast model, cut out of the whole."""

import functools
from collections.abc import Callable
from typing import Any

from flax import nnx
from hypothesis import strategies as st

import parity
from parity.suites.forecasters import ORACLE, Config, port, reference


def blocks_of(name: str, model: type, config: Config) -> Callable[..., "parity.Port"]:
    """A function `(path, *inputs, **fields) -> Port`, for the submodule at `path` of the model `name` and its port."""

    def block(path: str, *inputs: Any, **fields: Any) -> "parity.Port":
        declaration: dict[str, Any] = {
            "configs": st.just(config),
            "reference": lambda c: reference(name)(c).get_submodule(path),
            "port": lambda c, rngs: functools.reduce(_child, path.split("."), port(model)(c, rngs)),
            "inputs": lambda c: list(inputs),
        }
        return parity.Port(**ORACLE | declaration | fields)

    return block


def _child(module: Any, name: str) -> Any:
    parent = module.layers if isinstance(module, nnx.Sequential) else module
    return parent[int(name)] if isinstance(parent, nnx.List) else getattr(parent, name)
