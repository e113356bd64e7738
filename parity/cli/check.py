"""`parity check`."""

import itertools
import os
from typing import Annotated, Any

import typer

from parity.cli.targets import suite_files
from parity.core.report import Status


def check(
    arguments: Annotated[list[str] | None, typer.Argument(metavar="[MODEL...] [PYTEST OPTIONS]")] = None,
) -> None:
    """Run the gate: the built-in suites of these models, or of all."""
    import pytest

    models = list(itertools.takewhile(lambda word: not word.startswith("-"), arguments or []))
    files, status = suite_files(models), Status.UNCHECKED

    class Verdict:
        def pytest_unconfigure(self, config: Any) -> None:
            nonlocal status
            status = getattr(config.pluginmanager.get_plugin("parity-summary"), "status", status)

    # The user's own pytest configuration and conftest files are not the built-in suites'.
    # Tests outside the root would lose their files' names, and with them their distinct ids.
    root = str(files[0].parent)
    isolation = ["--config-file", os.devnull, "--rootdir", root, "--confcutdir", root]
    isolation += ["--override-ini", f"cache_dir={os.path.abspath('.pytest_cache')}"]
    isolation += ["-W", "ignore::pytest.PytestAssertRewriteWarning"]  # this command has imported its own plugin
    pytest.main([*isolation, *map(str, files), *(arguments or [])[len(models) :]], [Verdict()])
    raise typer.Exit(status)
