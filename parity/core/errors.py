"""Tells an error in users' code from a bug in the harness, and says what was raised and where.

The harness calls users' code only through `pass_on`. An error is therefore the user's if the last of the harness's
frames that it left is that function, or if it was raised in a user's file.
"""

import contextlib
import functools
import sysconfig
import traceback
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from parity.core.branches import Site

_FRAMEWORKS = frozenset({"jax", "flax", "equinox", "jaxtyping", "einops", "torch", "numpy"})
_STANDARD_LIBRARY = Path(sysconfig.get_path("stdlib"))
_HARNESS = Path(__file__).parents[1]
# Suites are written as users write them, and an edit takes the place of a line of the user's.
_LIKE_USERS = (_HARNESS / "suites", _HARNESS / "diagnosis" / "edits")


class Refused(Exception):
    """The reference does not take a case. The message says what it raised."""


class WrongUse(TypeError):
    """An argument of the harness's own is wrong. That is raised, where what the modules do is reported."""


class PortError(Exception):
    """The port raised `error`, in the module at `path`."""

    def __init__(self, path: str, error: Exception) -> None:
        super().__init__(summarize(error))
        self.path = path
        self.site = next((Site(each.filename, each.lineno or 0, 0) for each in _users_frames(error)[-1:]), None)


class Unfit(Exception):
    """Nothing can be checked, as when the port cannot be given the reference's weights. The message says why."""


def pass_on(function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    """Makes a call for which the user's code answers: a call of that code, or one that it asked for."""
    return function(*args, **kwargs)


@contextlib.contextmanager
def blaming_user(convert: Callable[[Exception], Exception]) -> Iterator[None]:
    """Raises `convert(error)` for an error of the user's. The harness's own errors go on as they are."""
    try:
        yield
    except Exception as error:
        if is_ours(error) or isinstance(error, Unfit):
            raise
        raise convert(error) from error


def refusing() -> contextlib.AbstractContextManager[None]:
    """Turns what the reference raises into `Refused`."""
    return blaming_user(lambda error: Refused(f"the reference raises {summarize(error)}"))


def is_ours(error: BaseException) -> bool:
    """Whether the harness itself is at fault, so that `error` says nothing about either side."""
    for frame in reversed(traceback.extract_tb(error.__traceback__)):
        if is_users_file(frame.filename):
            return False
        if in_harness(frame.filename):
            return frame.name != pass_on.__name__
    return False


def summarize(error: BaseException) -> str:
    """The error's type and first paragraph, with the last line of users' code that it passed through."""
    message = " ".join(str(error).partition("\n\n")[0].split())[:400]
    frames = _users_frames(error)
    where = f" ({Path(frames[-1].filename).name}, line {frames[-1].lineno})" if frames else ""
    return f"{type(error).__name__}: {message}{where}"


def _users_frames(error: BaseException) -> list[traceback.FrameSummary]:
    return [frame for frame in traceback.extract_tb(error.__traceback__) if is_users_file(frame.filename)]


def own_failure(error: BaseException) -> str:
    """What a report says about an error of the harness's."""
    frames = [frame for frame in traceback.extract_tb(error.__traceback__) if in_harness(frame.filename)]
    trail = " > ".join(f"{Path(frame.filename).relative_to(_HARNESS)}:{frame.lineno}" for frame in frames[-4:])
    return f"parity itself failed, which is its own bug and says nothing about the port: {summarize(error)} ({trail})"


@functools.cache
def in_harness(filename: str) -> bool:
    file = Path(filename)
    return file.is_relative_to(_HARNESS) and not any(map(file.is_relative_to, _LIKE_USERS))


@functools.cache
def is_users_file(filename: str) -> bool:
    """Whether code in this file belongs to neither the harness, nor a framework, nor Python's own library."""
    file = Path(filename)
    _, installed, inside = file.as_posix().rpartition("-packages/")
    if in_harness(filename) or filename.startswith("<frozen") or file.suffix in (".pyx", ".pxd"):
        return False
    return inside.partition("/")[0] not in _FRAMEWORKS if installed else not file.is_relative_to(_STANDARD_LIBRARY)
