"""Options that several commands share."""

from pathlib import Path
from typing import Annotated

import typer

from parity.reporting.files import check_path


def _checked(paths: list[Path] | None) -> list[Path]:
    return [check_path(path) for path in paths or ()]


ReportFiles = Annotated[
    list[Path] | None,
    typer.Option(
        "--parity-report", metavar="FILE", callback=_checked, help="Also write a .html, .json, .md or .txt report."
    ),
]
