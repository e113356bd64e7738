"""Says what users' code raised, and where."""

import traceback
from pathlib import Path

_FRAMEWORKS = frozenset({"jax", "flax", "torch", "numpy", "contextlib.py"})
_HARNESS = Path(__file__).parent


def summarize(error: BaseException) -> str:
    """The error's type and first paragraph, with the last line of users' code that it passed through."""
    message = " ".join(str(error).partition("\n\n")[0].split())[:400]
    frames = [frame for frame in traceback.extract_tb(error.__traceback__) if _is_users(Path(frame.filename))]
    where = f" ({Path(frames[-1].filename).name}, line {frames[-1].lineno})" if frames else ""
    return f"{type(error).__name__}: {message}{where}"


def is_ours(error: BaseException) -> bool:
    """Whether the harness's own code raised it, so that it says nothing about the port.

    A `TypeError` there comes of calling the port with arguments that it does not take.
    """
    frames = traceback.extract_tb(error.__traceback__)
    return bool(frames) and _in_harness(Path(frames[-1].filename)) and not isinstance(error, TypeError)


def _in_harness(file: Path) -> bool:
    return file.is_relative_to(_HARNESS) and not file.is_relative_to(_HARNESS / "suites")


def _is_users(file: Path) -> bool:
    return _FRAMEWORKS.isdisjoint(file.parts) and not _in_harness(file)
