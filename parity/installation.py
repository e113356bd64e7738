"""Another distribution, `chronax` on PyPI, installs a package of the same name as ours."""

import functools
import importlib.metadata


@functools.cache
def check_installation() -> None:
    if any(True for _ in importlib.metadata.distributions(name="chronax")):
        raise ImportError(
            "The unrelated PyPI project `chronax` is installed, and its files clash with chronax-parity's. "
            "Run `pip uninstall chronax` and reinstall chronax-parity, or give each its own environment."
        )
