"""`jax.jit` as the entry points use it."""

from collections.abc import Callable
from typing import Any

import jax

from chronax.rewriting import rewritten

CPU_OPTIONS = {
    "xla_cpu_prefer_vector_width": 512,  # XLA stops at 256 bits even where the CPU has wider vectors
    "xla_cpu_scheduler_type": "CPU_SCHEDULER_TYPE_MEMORY_OPTIMIZED",  # so that a block's values stay in the cache
    # The first pass would drop barriers before operations are fused. The second cannot compile a loop that has one.
    "xla_disable_hlo_passes": "cse_barrier_expander,small-while-loop-hoisting",
}


class Compiled:
    """`jax.jit(function)`, tuned for a CPU. Inside another transformation, that one's compiler options hold."""

    def __init__(self, function: Callable[..., Any], *, donate: tuple[int, ...] = ()) -> None:
        on_cpu = jax.default_backend() == "cpu"
        function = rewritten(function) if on_cpu else function
        self.plain = jax.jit(function, donate_argnums=donate)
        self._tuned = jax.jit(function, donate_argnums=donate, compiler_options=CPU_OPTIONS if on_cpu else None)

    def __call__(self, *arguments: Any) -> Any:
        traced = any(issubclass(kind, jax.core.Tracer) for kind in set(map(type, jax.tree.leaves(arguments))))
        return (self.plain if traced else self._tuned)(*arguments)
