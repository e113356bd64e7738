"""Compiles the harness's programs, which run only a few times."""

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
# By itself, XLA on a CPU would widen all the weights at the start, and hold them all.
LEAST_MEMORY: dict[str, dict[str, Any]] = {"cpu": {"xla_cpu_scheduler_type": "CPU_SCHEDULER_TYPE_MEMORY_OPTIMIZED"}}


def quick_jit(function: Callable[..., Any]) -> Any:
    return _jit(function, QUICK_COMPILE)


def lean_jit(function: Callable[..., Any], *, quick: bool = False) -> Any:
    """For a large program. Its steps are put in the order that takes the least memory."""
    return _jit(function, LEAST_MEMORY, QUICK_COMPILE if quick else {})


def _jit(function: Callable[..., Any], *by_platform: dict[str, dict[str, Any]]) -> Any:
    options = (option for each in by_platform for option in each.get(jax.default_backend(), {}).items())
    return jax.jit(function, compiler_options={name: value for name, value in options if _is_known(name, value)})


@functools.cache
def _is_known(name: str, value: Any) -> bool:
    """XLA retires options from release to release, and refuses one that it does not know."""
    try:
        jax.jit(lambda: ()).lower().compile({name: value})
    except jax.errors.JaxRuntimeError:
        return False
    return True
