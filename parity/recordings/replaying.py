"""Checks a port against recordings."""

import functools
from collections.abc import Iterable
from os import PathLike
from pathlib import Path
from typing import Any

from parity.declarations import Port, Replay
from parity.errors import summarize
from parity.examination import Examination
from parity.gate.sampling import draw_pool
from parity.isolation import isolated
from parity.linking import link
from parity.recordings.model import Part, Recording, RecordingError
from parity.recordings.reading import File, read
from parity.recordings.values import Lookup, names_in
from parity.report import Report
from parity.runs import Precision
from parity.tally import Tally


def replay(declaration: Replay | Port, files: Iterable[File] | File, name: str | None = None) -> Report:
    """A file that is missing, damaged or of another port than `name` is reported, and never skipped."""
    tally, lookup = Tally(), lookup_in(declaration)
    report, listed = tally.report, [files] if isinstance(files, str | PathLike) else list(files)
    if not listed:
        report.unchecked.append("The list of recordings is empty. If it comes from a glob, that found no file.")
    for file in listed:
        try:
            recording = read(file, lookup)
            _check_match(declaration, declaration.name if isinstance(declaration, Replay) else name, recording, file)
            _replay(declaration, recording, file, tally)
        except RecordingError as error:
            report.unchecked.append(str(error))
            continue
        if recording.deviations:
            patched = ", ".join(recording.deviations)
            tally.note([f"The reference was recorded with the patches for {patched}. A replay does not test those."])
        if report.faults:
            tally.note(
                [f"With the reference at hand, the gate found: {recording.finding}"] if recording.finding else []
            )
            break
    return tally.close()


def replay_parts(port: Port, recording: Recording) -> Report:
    """Replays a recording that is not in a file yet."""
    _replay(port, recording, "the recording", tally := Tally())
    return tally.close()


def lookup_in(declaration: Replay | Port) -> Lookup:
    """Finds a class or a function that a recording names, among the declaration's own configs and inputs."""

    @functools.cache
    def lookup(name: str) -> Any:
        found: dict[int, Any] = {}
        if isinstance(declaration, Port):
            configs = [*draw_pool(declaration.configs, 0), *declaration.examples, declaration.full_size]
            found = _called(name, configs) or _called(name, declaration.inputs(configs[0]))
        if len(found) != 1:
            raise RecordingError(
                f"A recording can name only a class or function that the Port's configs or inputs hold once, and they "
                f"hold {len(found)} called {name!r}. Put a string in the config, and build the value from that."
            )
        return found.popitem()[1]

    return lookup


def _called(name: str, nest: Any) -> dict[int, Any]:
    return {id(value): value for known, value in names_in(nest) if known == name}


def _check_match(declaration: Replay | Port, name: str | None, recording: Recording, file: File) -> None:
    """A declaration may move to another file, and its recordings stay its own."""
    if name not in (None, recording.port, recording.port.partition("::")[2]):
        raise RecordingError(f"{file} is a recording of {recording.port!r}, not of {name!r}.")
    if isinstance(declaration, Port) and recording.deviations is not None:
        recorded, declared = sorted(recording.deviations), sorted(d.name for d in declaration.deviations)
        if recorded != declared:
            raise RecordingError(
                f"{file} was recorded with the deviations {recorded}, and the Port declares {declared}. "
                "Record it again."
            )


def _replay(declaration: Replay | Port, recording: Recording, file: File, tally: Tally) -> None:
    with isolated():
        for part in recording.parts:
            if not tally.report.faults:
                _replay_part(declaration, part, file, tally)


def _replay_part(declaration: Replay | Port, part: Part, file: File, tally: Tally) -> None:
    lenient = isinstance(declaration, Port) and declaration.allow_float32
    as_used = (
        isinstance(declaration, Port) and declaration.full_size is not None and declaration.full_size == part.config
    )
    try:
        builder = functools.partial(declaration.port, part.config)
        linked = link(part.reference, builder, declaration, optimise=as_used, widens=lenient)
    except Exception as error:
        raise RecordingError(f"The port cannot be built from the config in {file}: {summarize(error)}") from error
    tally.report.faults += linked.faults
    if linked.faults:
        tally.note(linked.hints)
    else:
        examination = Examination(linked, tally, strict=not lenient)
        for baseline in part.baselines:
            if baseline.case.mode in declaration.modes:
                examination.examine(baseline, tuple(Precision) if baseline.rough.tensors else [Precision.FLOAT64])
    for fault in tally.report.faults:
        fault.seen = f"{Path(file).name}, config {part.config!r}, {fault.seen}".rstrip(", ")
