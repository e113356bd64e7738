"""Runs a model's suite in a process of its own, as it is shipped or without one of the gate's tricks."""

import contextlib
import sys
import tempfile
from typing import Any
from unittest import mock

from benchmarks.processes import Outcome, python

# For each trick, what to replace, and with what. Without compiling, the traced operations are dispatched one by one.
TRICKS: dict[str, tuple[str, Any]] = {
    "Compiling": ("parity.backends.jax.compiling.quick_jit", lambda function: function),
    "Quick compiler options": ("parity.backends.jax.compiling.QUICK_COMPILE", {}),
    "Plain functions go past the hook": ("parity.backends.torch.dispatch.PLAIN_FUNCTIONS", frozenset()),
    "One thread for a small reference": ("parity.backends.torch.settings.SMALL", 0),
    "Fewer searches for garbage": ("parity.core.isolation.fewer_collections", contextlib.nullcontext),
    "No search for garbage at the end": ("gc.freeze", lambda: None),
}


def suite(model: str, *options: str, cache: str | None = None, without: str = "") -> Outcome:
    """`parity check`, with an empty cache of compiled programs unless one is given."""
    with tempfile.TemporaryDirectory() as empty:
        return python("-m", __name__, without, "check", model, "-o", f"cache_dir={cache or empty}", *options)


if __name__ == "__main__":
    if trick := sys.argv.pop(1):
        mock.patch(*TRICKS[trick]).start()  # before the modules that use it are imported
    from parity.cli import main

    main()
