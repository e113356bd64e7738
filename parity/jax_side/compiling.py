"""Compiles a helper function that runs only a few times."""

from collections.abc import Callable
from typing import Any

import jax

from parity.jax_side.execution import QUICK_COMPILE


def quick_jit(function: Callable[..., Any]) -> Any:
    return jax.jit(function, compiler_options=QUICK_COMPILE if jax.default_backend() == "cpu" else None)
