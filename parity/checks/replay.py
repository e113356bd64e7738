"""Checks a port against recordings."""

import dataclasses
import functools
from collections.abc import Iterable
from os import PathLike
from pathlib import Path
from typing import Any

from parity.backends.recorded.model import RecordedReference, Recording, RecordingError
from parity.backends.recorded.reading import File, read
from parity.backends.recorded.values import Lookup, names_in
from parity.cases.configs import draw_pool
from parity.cases.depths import FULL
from parity.checks.configured import builder_of, settings_at, strictness_of
from parity.checks.declarations import Port, Replay
from parity.checks.judging import judge_for
from parity.core.errors import is_ours, summarize
from parity.core.isolation import isolated
from parity.core.report import Report
from parity.diagnosis.methods import IN_FULL
from parity.verdict.session import Session, Trial


def replay(declaration: Replay | Port, files: Iterable[File] | File, name: str | None = None) -> Report:
    """A file that is missing, damaged or of another port than `name` is reported, and never skipped."""
    session, lookup = Session(IN_FULL), lookup_in(declaration)
    listed = [files] if isinstance(files, str | PathLike) else list(files)
    if not listed:
        session.cannot_check("The list of recordings is empty. If it comes from a glob, that found no file.")
    for file in listed:
        try:
            recording = read(file, lookup)
            _check_match(declaration, declaration.name if isinstance(declaration, Replay) else name, recording, file)
            _replay(session, declaration, recording, file)
        except RecordingError as error:
            session.cannot_check(str(error))
            continue
        if recording.deviations:
            patched = ", ".join(recording.deviations)
            session.note(f"The reference was recorded with the patches for {patched}. A replay does not test those.")
        if session.faults:
            if recording.finding:
                session.note(f"With the reference at hand, the gate found: {recording.finding}")
            break
    return session.report()


def replay_unsaved(port: Port, recording: Recording) -> Report:
    """Replays a recording that is not in a file yet."""
    _replay(session := Session(IN_FULL), port, recording, "the recording")
    return session.report()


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


def _replay(session: Session, declaration: Replay | Port, recording: Recording, file: File) -> None:
    with isolated():
        for part in recording.parts:
            if not session.faults:
                _replay_part(session, declaration, part, file)


def _replay_part(session: Session, declaration: Replay | Port, part: RecordedReference, file: File) -> None:
    as_used = getattr(declaration, "full_size", None) == part.config and part.config is not None
    try:
        builder, settings = builder_of(declaration, part.config), settings_at(declaration, part.config)
        calls = max((answer.case.calls for answer in part.answers), key=len)
        judge = judge_for(session, part, builder, settings, strictness_of(declaration), calls, as_used=as_used)
    except Exception as error:
        if is_ours(error):
            raise
        raise RecordingError(f"The port cannot be built from the config in {file}: {summarize(error)}") from error
    if judge and not session.faults:
        checks = [check._replace(gradients=declaration.gradients) for check in FULL]
        wanted = (answer for answer in part.answers if answer.case.mode in declaration.modes)
        session.run(judge, (Trial(each.case, checks if each.rough.tensors else checks[:1]) for each in wanted))
        session.explain(judge)
    where = f"{Path(file).name}, config {part.config!r}"
    session.revise_faults(lambda fault: dataclasses.replace(fault, seen=f"{where}, {fault.seen}".rstrip(", ")))
