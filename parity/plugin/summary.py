"""Gathers each declaration's result, from xdist's workers too, and ends the run with their table."""

from typing import Any

import pytest

from parity.report import Status
from parity.reporting.table import table_lines

LEFT_OUT = "left out"
ROW = pytest.StashKey[dict[str, Any]]()


class Summary:
    def __init__(self) -> None:
        self.rows: list[dict[str, Any]] = []

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_makereport(self, item: pytest.Item, call: pytest.CallInfo[None]) -> Any:
        report = yield
        if call.when == "call" and ROW in item.stash:
            report.parity = item.stash[ROW]
        return report

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        if row := getattr(report, "parity", None):
            self.rows.append(row)

    def pytest_terminal_summary(self, terminalreporter: Any, config: pytest.Config) -> None:
        if not self.rows:
            return
        terminalreporter.section(f"parity (profile {config.option.parity_profile}, seed {config.option.parity_seed})")
        for line in table_lines(sorted(self.rows, key=lambda row: row["name"])):
            terminalreporter.line(line)
        if missing := [row["requires"] for row in self.rows if row["result"] == LEFT_OUT]:
            names = " and ".join(sorted(set(missing)))
            terminalreporter.line(f"Left out: {len(missing)} of {len(self.rows)}, because {names} is not installed.")

    def pytest_sessionfinish(self, session: pytest.Session) -> None:
        """Checking nothing is not a pass."""
        if self.rows and not session.exitstatus and all(row["result"] == LEFT_OUT for row in self.rows):
            session.exitstatus = Status.UNCHECKED.value
