"""`parity replay`."""

from pathlib import Path
from typing import Annotated, Any

import typer

from parity.checks.discovery import full_name
from parity.cli.options import ReportFiles
from parity.cli.targets import declarations_of, named_declaration, suite_files
from parity.core.report import Report, Status
from parity.core.words import printable
from parity.reporting.files import save


def replay(
    files: Annotated[list[Path], typer.Argument(metavar="FILE...")],
    port: Annotated[str | None, typer.Option(metavar="FILE.py::NAME", help="Your own Port or Replay.")] = None,
    report_files: ReportFiles = None,
) -> None:
    """Check a port against recordings. Without --port, the built-in ports that each recording names."""
    named = _named(port) if port else None

    from parity.backends.recorded.model import RecordingError
    from parity.checks.replay import replay as replay_files
    from parity.verdict.session import unchecked

    reports: dict[str, Report] = {}

    def show(name: str, report: Report) -> None:
        reports[name] = report
        typer.echo(f"{printable(name)}: {report}")

    for file in files:
        try:
            for label, declaration in (named or _built_in(file)).items():
                show(f"{file}, {label}", replay_files(declaration, [file], label))
        except RecordingError as error:
            show(str(file), unchecked(str(error)))
    for path in report_files or ():
        save(reports, path, "recording")
    raise typer.Exit(Status.of_all(report.status for report in reports.values()))


def _named(target: str) -> dict[str, Any]:
    label, declaration = target.partition("::")[2], named_declaration(target)
    if not hasattr(declaration, "port"):
        raise ValueError(f"--port must name a Port or a Replay, and {label} is a {type(declaration).__name__}.")
    return {label: declaration}


def _built_in(file: Path) -> dict[str, Any]:
    """The name in `file` only selects among the built-in suites."""
    from parity.backends.recorded.model import RecordingError
    from parity.backends.recorded.reading import port_of
    from parity.checks.declarations import Port, Replay

    name = port_of(file)
    suites = [suite for suite in suite_files([]) if "::" not in name or name.startswith(full_name(suite, ""))]
    found = {
        label: declaration
        for suite in suites
        for label, declaration in declarations_of(suite).items()
        if (isinstance(declaration, Replay) and declaration.name == name)
        or (isinstance(declaration, Port) and full_name(suite, label) == name)
    }
    if not found:
        raise RecordingError(
            f"{file} is a recording of {name!r}, which is not built in. Name its port with --port FILE.py::NAME."
        )
    return found
