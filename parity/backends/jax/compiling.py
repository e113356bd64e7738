"""Compiles a function that runs only a few times."""

import functools
from collections.abc import Callable
from typing import Any

import jax

# A small case is compiled once and run a few times, so the optimiser costs far more than it saves.
_FOR_CPU = {
    "xla_backend_optimization_level": 0,
    "xla_llvm_disable_expensive_passes": True,
    "xla_cpu_use_fusion_emitters": False,
    "xla_cpu_parallel_codegen_split_count": 1,
}
QUICK_COMPILE: dict[str, dict[str, Any]] = {"cpu": _FOR_CPU, "gpu": {"xla_gpu_autotune_level": 0}}


def quick_jit(function: Callable[..., Any]) -> Any:
    return jax.jit(function, compiler_options=_known_options(jax.default_backend()))


@functools.cache
def _known_options(platform: str) -> dict[str, Any]:
    """XLA retires options from release to release, and refuses one that it does not know."""
    empty, options = jax.jit(lambda: ()).lower(), QUICK_COMPILE.get(platform, {})

    def is_known(name: str) -> bool:
        try:
            empty.compile({name: options[name]})
        except jax.errors.JaxRuntimeError:
            return False
        return True

    return {name: value for name, value in options.items() if is_known(name)}
