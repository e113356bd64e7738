"""Reads a recording, and refuses one that is damaged. Nothing in a file is imported or run."""

import contextlib
import re
from collections.abc import Iterator
from os import PathLike
from pathlib import Path
from typing import Any

import safetensors

from parity.backends.recorded import format1, manifest
from parity.backends.recorded.container import Tensors
from parity.backends.recorded.model import RecordedReference, Recording, RecordingError
from parity.backends.recorded.values import Lookup
from parity.core.memory import available
from parity.core.trees import named_leaves

File = str | PathLike[str]
# A size that no tensor bears out can still be a limit, such as a longest length. A number of layers cannot.
_LARGEST_SIZE, _SMALL = 2**24, 128
_MEMORY = 2  # a replay takes this many times the size of its file
_DEPTH = re.compile(r"(layers|blocks|stacks|depths?)'\](\[\d+\])*$")


def port_of(file: File) -> str:
    """The name of the port that `file` is a recording of."""
    with _opened(file) as opened:
        return opened.metadata()["port"]


def read(file: File, lookup: Lookup) -> Recording:
    """`lookup` gives the class or function of a name in a config."""
    with _opened(file) as opened:
        if (needed := _MEMORY * Path(file).stat().st_size) > (free := available()):
            raise RecordingError(_too_large(file, f"about {needed / 1e9:.1f} GB, and {free / 1e9:.1f} GB are free"))
        metadata = opened.metadata()
        tensors = Tensors({key: opened.get_tensor(key) for key in opened.keys()})  # noqa: SIM118
        old = metadata["format"] == "1"
        recording = format1.parse(metadata, tensors.arrays) if old else manifest.parse(metadata, tensors, lookup)
        if not recording.parts:
            raise ValueError("it holds no config")
        for part in recording.parts:
            if flaw := next(part.flaws(), None):
                raise ValueError(flaw)
            _check_sizes(file, part, _SMALL if old else _LARGEST_SIZE)
        if not old and metadata["sha256"] != tensors.checksum(metadata):
            raise ValueError("its contents do not match its checksum")
    return recording


@contextlib.contextmanager
def _opened(file: File) -> Iterator[Any]:
    """Whatever goes wrong in the block is the file's fault."""
    if not Path(file).is_file():
        raise RecordingError(f"The recording {file} {'is not a file' if Path(file).exists() else 'does not exist'}.")
    try:
        with safetensors.safe_open(file, "np") as opened:
            if (version := (opened.metadata() or {}).get("format")) not in ("1", "2", "3"):
                raise RecordingError(f"{file} has format {version!r}, and a recording must have '1', '2' or '3'.")
            yield opened
    except RecordingError:
        raise
    except MemoryError:
        raise RecordingError(_too_large(file, "more than this process may have")) from None
    except (OSError, safetensors.SafetensorError) as error:
        raise RecordingError(f"{file} is not a readable recording: {error}. Is it cut short?") from None
    except (LookupError, ValueError, TypeError, AttributeError, RecursionError) as error:
        flaw = f"it lacks {error}" if isinstance(error, KeyError) else str(error)
        flaw = f"its JSON is invalid ({flaw})" if type(error).__module__.startswith("json") else flaw
        raise RecordingError(f"{file} is damaged: {flaw}. Restore it, or record it again.") from None


def _too_large(file: File, needs: str) -> str:
    return f"{file} is too large for the memory: replaying it takes {needs}. Record smaller or fewer configs."


def _check_sizes(file: File, part: RecordedReference, largest: int) -> None:
    """Building a port from an absurd config could take hours, or all the memory."""
    weights = part.description.weights
    inputs = [leaf for _, leaf in named_leaves(part.answers[0].case.calls)]
    axes = [size for array in (*weights.values(), *inputs) for size in getattr(array, "shape", ())]
    shown = max(_SMALL, len(weights), len(part.description.layers), *axes)
    for name, value in named_leaves(part.config):
        limit = shown if _DEPTH.search(name) else max(shown, largest)
        if type(value) is int and abs(value) > limit and "seed" not in name:
            raise RecordingError(
                f"{file} is refused: config{name} may be at most {limit} for its tensors, got {value}."
            )
