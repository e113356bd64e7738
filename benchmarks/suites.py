"""Runs a model's suite in a process of its own, as it is shipped or without one of the gate's tricks."""

import contextlib
import pkgutil
import sys
import tempfile
from typing import Any
from unittest import mock

from benchmarks.processes import Outcome, python

# For each trick, what to replace, and with what. Without compiling, the traced operations are dispatched one by one.
TRICKS: dict[str, tuple[str, Any]] = {
    "Compiling": ("parity.backends.jax.compiling.quick_jit", lambda function: function),
    "Quick compiler options": ("parity.backends.jax.compiling.QUICK_COMPILE", {}),
    "One thread for a small reference": ("parity.backends.torch.settings.SMALL", 0),
    "Fewer searches for garbage": ("parity.core.isolation.fewer_collections", contextlib.nullcontext),
    "No search for garbage at the end": ("gc.freeze", lambda: None),
}


def suite(model: str, *options: str, cache: str | None = None, trick: str = "", off: bool = False) -> Outcome:
    """`parity check`, with an empty cache of compiled programs unless one is given.

    To turn a `trick` off, its module is imported early. So it is if the trick stays on, to keep the two runs alike.
    """
    with tempfile.TemporaryDirectory() as empty:
        return python("-m", __name__, trick, str(off), "check", model, "-o", f"cache_dir={cache or empty}", *options)


if __name__ == "__main__":
    name, is_off = sys.argv.pop(1), sys.argv.pop(1) == "True"
    if name:  # before the modules that use it are imported
        target, replacement = TRICKS[name]
        mock.patch(target, replacement if is_off else pkgutil.resolve_name(target)).start()
    from parity.cli import main

    main()
