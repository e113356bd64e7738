"""Writes a run's reports to a file, in the format that its suffix names."""

import json
from collections.abc import Callable, Mapping
from os import PathLike
from pathlib import Path

from parity.core.files import replacing
from parity.core.report import Report
from parity.core.words import printable
from parity.reporting.data import Data, document_of
from parity.reporting.markdown import summary
from parity.reporting.page import page
from parity.reporting.table import table_lines


def _text(document: Data) -> str:
    reports = [f"{printable(entry['name'])}: {entry['text']}" for entry in document["reports"]]
    table = "\n".join([*table_lines(document["reports"]), *map(printable, document["remarks"])])
    return "\n\n".join([*reports, table]) + "\n"


_FORMATS: dict[str, Callable[[Data], str]] = {
    ".html": page,
    ".json": lambda document: json.dumps(document, allow_nan=False) + "\n",
    ".md": summary,
    ".txt": _text,
}


def check_path(path: str | PathLike[str]) -> Path:
    """`path`, made absolute. Call it before a long run, so that a slip does not cost the run's report."""
    file = Path(path).expanduser().absolute()
    if file.suffix.lower() not in _FORMATS:
        advice = " For JUnit, use pytest's --junitxml." if file.suffix == ".xml" else ""
        raise ValueError(f"A report's name must end in one of {', '.join(_FORMATS)}, got {str(path)!r}.{advice}")
    if file.is_dir() or any(parent.is_file() for parent in file.parents):
        raise ValueError(f"A report must be a file in a folder, got {str(path)!r}.")
    return file


def write(document: Data, path: str | PathLike[str]) -> None:
    file = check_path(path)
    with replacing(file) as draft:
        draft.write_text(_FORMATS[file.suffix.lower()](document), encoding="utf-8", errors="backslashreplace")


def save(reports: Mapping[str, Report], path: str | PathLike[str], oracle: str = "torch") -> None:
    """Writes several reports, by name, to one file."""
    write(document_of(reports, oracle), path)
