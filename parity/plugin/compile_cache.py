"""Keeps compiled programs between runs. Each is found by a hash of the whole program, so it cannot hide a change."""

import contextlib
from collections.abc import Iterator

import jax
import pytest
from jax.experimental.compilation_cache import compilation_cache


@contextlib.contextmanager
def compile_cache(config: pytest.Config) -> Iterator[None]:
    """Uses pytest's cache folder, unless that is turned off or JAX has a cache already."""
    cache = getattr(config, "cache", None)
    wanted = {"jax_persistent_cache_min_compile_time_secs": 0.0, "jax_persistent_cache_min_entry_size_bytes": -1}
    if cache and not jax.config.values["jax_compilation_cache_dir"]:
        wanted |= {"jax_compilation_cache_dir": str(cache.mkdir("parity-xla"))}  # type: ignore[dict-item]
    before = {name: jax.config.values[name] for name in wanted}
    try:
        _update(wanted)
        yield
    finally:
        _update(before)


def _update(values: dict[str, float]) -> None:
    for name, value in values.items():
        jax.config.update(name, value)
    compilation_cache.reset_cache()
