"""Endless, independent builds of a torch module, to compare initial values."""

from collections.abc import Callable, Iterator
from typing import Any
from unittest import mock

import numpy as np
import torch
from torch import nn

from parity.backends.torch.dispatch import EagerMode, described
from parity.core.arrays import snapshot
from parity.core.backend import Build
from parity.core.isolation import isolated


class _OwnStream(EagerMode):
    """Draws go on from torch's generator as it is now, however often a constructor reseeds it."""

    def __init__(self) -> None:
        super().__init__()
        self._state = torch.get_rng_state()

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if not described(func).draws:
            return func(*args, **kwargs)
        torch.set_rng_state(self._state)
        result = func(*args, **kwargs | ({"generator": None} if "generator" in kwargs else {}))
        self._state = torch.get_rng_state()
        return result


def torch_builds(construct: Callable[[], nn.Module], generator: np.random.Generator) -> Iterator[Build]:
    """Keyed as the state dict."""
    while True:
        with isolated(int(generator.integers(2**32))), mock.patch.object(np.random, "seed"), _OwnStream():
            state = construct().state_dict()
        yield {key: snapshot(value) for key, value in state.items() if isinstance(value, torch.Tensor)}
