"""`jax.jit` as the entry points use it."""

from collections.abc import Callable
from typing import Any

import jax

# XLA stops at 256 bits even where the CPU has wider vectors. Other devices ignore the option.
_OPTIONS = {"xla_cpu_prefer_vector_width": 512}


class Compiled:
    """`jax.jit(function)` with compiler options of its own. Inside another transformation, that one's options hold."""

    def __init__(self, function: Callable[..., Any], *, donate: tuple[int, ...] = ()) -> None:
        self.plain = jax.jit(function, donate_argnums=donate)
        self._tuned = jax.jit(function, donate_argnums=donate, compiler_options=_OPTIONS)

    def __call__(self, *arguments: Any) -> Any:
        traced = any(issubclass(kind, jax.core.Tracer) for kind in set(map(type, jax.tree.leaves(arguments))))
        return (self.plain if traced else self._tuned)(*arguments)
