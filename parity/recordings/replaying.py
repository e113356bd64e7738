"""Checks a port against recordings."""

import functools
from collections.abc import Iterable
from os import PathLike
from pathlib import Path

from parity.declarations import Port, Replay
from parity.errors import summarize
from parity.examination import Examination
from parity.linking import link
from parity.recordings.reading import Recording, RecordingError, read
from parity.report import Report
from parity.runs import Precision
from parity.tally import Tally


def replay(declaration: Replay | Port, files: Iterable[str | PathLike[str]]) -> Report:
    """A file that is missing, damaged or of another port is reported, and never skipped."""
    tally = Tally()
    for file in files:
        try:
            recording = read(file)
            if isinstance(declaration, Replay) and recording.port != declaration.name:
                raise RecordingError(f"{file} is a recording of {recording.port!r}, not of {declaration.name!r}.")
            _replay(declaration, recording, file, tally)
        except RecordingError as error:
            tally.report.unchecked.append(str(error))
        if tally.report.faults:
            for fault in tally.report.faults:
                fault.seen = f"{Path(file).name}, {fault.seen}".rstrip(", ")
            break
    return tally.close()


def _replay(declaration: Replay | Port, recording: Recording, file: str | PathLike[str], tally: Tally) -> None:
    try:
        linked = link(recording.reference, functools.partial(declaration.port, recording.config), declaration)
    except Exception as error:
        raise RecordingError(f"The port cannot be built from the config in {file}: {summarize(error)}") from error
    tally.report.faults += linked.faults
    if linked.faults:
        return tally.note(linked.hints)
    examination = Examination(linked, tally, strict=True)
    for baseline in recording.baselines:
        examination.examine(baseline, tuple(Precision) if baseline.rough.tensors else [Precision.FLOAT64])
