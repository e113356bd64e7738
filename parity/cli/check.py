"""`parity check`."""

import itertools
import os
from typing import Annotated, Any

import typer

from parity.cli.targets import SUITES, suite_files
from parity.report import Status


def check(
    arguments: Annotated[list[str] | None, typer.Argument(metavar="[MODEL...] [PYTEST OPTIONS]")] = None,
) -> None:
    """Run the gate: the built-in suites of these models, or of all."""
    import pytest

    models = list(itertools.takewhile(lambda word: not word.startswith("-"), arguments or []))
    files, results = suite_files(models), []

    class Results:
        def pytest_unconfigure(self, config: Any) -> None:
            results.extend(row["result"] for row in config.pluginmanager.get_plugin("parity-summary").rows)

    # The user's own pytest configuration and conftest files are not the built-in suites'.
    isolation = ["--config-file", os.devnull, "--rootdir", ".", "--confcutdir", str(SUITES)]
    code = pytest.main([*isolation, *map(str, files), *(arguments or [])[len(models) :]], [Results()])
    if "MISMATCH" in results:
        raise typer.Exit(Status.MISMATCH)
    raise typer.Exit(Status.PARITY if code == 0 and "parity" in results else Status.UNCHECKED)
