"""What must be installed beside this project, and what must not."""

import functools
import importlib.metadata
import importlib.util


@functools.cache
def check_installation() -> None:
    if any(True for _ in importlib.metadata.distributions(name="chronax")):
        raise ImportError(
            "The unrelated PyPI project `chronax` is installed, and its files clash with chronax-parity's. "
            "Run `pip uninstall chronax` and reinstall chronax-parity, or give each its own environment."
        )


def require_neuralforecast(command: str) -> None:
    if not importlib.util.find_spec("neuralforecast"):
        raise ImportError(f"`parity {command}` needs neuralforecast. Install it with: pip install neuralforecast")
