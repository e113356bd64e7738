"""`parity replay`."""

from pathlib import Path
from typing import Annotated, Any

import typer

from parity.cli.targets import declarations_of, named_declaration, suite_files
from parity.report import Status


def replay(
    files: Annotated[list[Path], typer.Argument(metavar="FILE...")],
    port: Annotated[str | None, typer.Option(metavar="FILE.py::NAME", help="Your own Port or Replay.")] = None,
) -> None:
    """Check a port against recordings. Without --port, the built-in ports that each recording names."""
    from parity.recordings.reading import RecordingError, read
    from parity.recordings.replaying import replay as replay_files

    named: dict[str, Any] = {port: named_declaration(port)} if port else {}
    statuses = set()
    for file in files:
        try:
            declarations = named or _built_in(read(file).port, file)
        except RecordingError as error:
            typer.echo(f"Error: {error}", err=True)
            statuses.add(Status.UNCHECKED)
            continue
        for name, declaration in declarations.items():
            report = replay_files(declaration, [file])
            typer.echo(f"{file}, {name}: {report}")
            statuses.add(report.status)
    raise typer.Exit(Status.MISMATCH if Status.MISMATCH in statuses else max(statuses))


def _built_in(name: str, file: Path) -> dict[str, Any]:
    from parity.declarations import Replay
    from parity.recordings.reading import RecordingError

    found = {
        label: declaration
        for suite in suite_files([])
        for label, declaration in declarations_of(suite).items()
        if isinstance(declaration, Replay) and declaration.name == name
    }
    if not found:
        raise RecordingError(f"{file} is a recording of {name!r}, which is not built in. Name its port with --port.")
    return found
