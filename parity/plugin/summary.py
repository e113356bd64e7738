"""Gathers each declaration's result, from xdist's workers too, and ends the run with their table and report files."""

from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import pytest

from parity.core.report import Status
from parity.core.words import printable
from parity.reporting import files
from parity.reporting.data import EXPECTED_FAILURE, LEFT_OUT, Data, document
from parity.reporting.table import table_lines

ENTRY = pytest.StashKey[Data]()


class Summary:
    """`status` is the verdict on the whole run, once that has finished."""

    def __init__(self, paths: Sequence[Path]) -> None:
        self.status = Status.UNCHECKED
        self._paths = paths
        self._entries: list[Data] = []
        self._other_failures: list[str] = []  # plain tests, files that cannot be imported, and crashed workers
        self._closing: list[str] = []

    @pytest.hookimpl(wrapper=True, tryfirst=True)  # so that it sees what `xfail` made of the outcome
    def pytest_runtest_makereport(self, item: pytest.Item, call: pytest.CallInfo[None]) -> Any:
        report = yield
        if call.when == "setup" and report.skipped and hasattr(item, "record_left_out"):
            item.record_left_out("a mark skips it")
        if call.when != "teardown" and ENTRY in item.stash:
            is_expected = call.when == "call" and report.skipped and hasattr(report, "wasxfail")
            report.parity = item.stash[ENTRY] | ({"result": EXPECTED_FAILURE} if is_expected else {})
        return report

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        if entry := getattr(report, "parity", None):
            self._entries.append(entry)
        if report.failed and not (entry and entry["status"]):
            self._other_failures.append(report.nodeid)

    def pytest_collectreport(self, report: pytest.CollectReport) -> None:
        if report.failed:
            self._other_failures.append(report.nodeid)

    def pytest_sessionfinish(self, session: pytest.Session) -> None:
        if hasattr(session.config, "workerinput"):
            return
        self._entries.sort(key=lambda entry: entry["name"])
        counted = [Status(e["status"]) for e in self._entries if e["result"] not in (LEFT_OUT, EXPECTED_FAILURE)]
        self.status = Status.of_all(counted)
        self._closing = self._left_out()
        if session.exitstatus or (self._closing and session.config.option.parity_complete):
            self.status = self.status or Status.UNCHECKED
        self._write(session)
        only_expected = not counted and any(entry["result"] == EXPECTED_FAILURE for entry in self._entries)
        is_ours_to_set = not self._other_failures and (session.config.option.parity_complete or not only_expected)
        if self._entries and is_ours_to_set and session.exitstatus <= pytest.ExitCode.INTERRUPTED:
            session.exitstatus = self.status.value

    def pytest_terminal_summary(self, terminalreporter: Any, config: pytest.Config) -> None:
        lines = [*(table_lines(self._entries) if self._entries else ()), *map(printable, self._closing)]
        if lines:
            options = config.option
            terminalreporter.section(f"parity (profile {options.parity_profile}, seed {options.parity_seed})")
            terminalreporter.line("\n".join(lines))

    def _left_out(self) -> list[str]:
        reasons = Counter(entry["unchecked"][0] for entry in self._entries if entry["result"] == LEFT_OUT)
        reasons += Counter(
            "a mark expects it to fail" for entry in self._entries if entry["result"] == EXPECTED_FAILURE
        )
        return [f"Left out: {number} of {len(self._entries)}, because {why}." for why, number in reasons.items()]

    def _write(self, session: pytest.Session) -> None:
        """Also after a run that checked nothing, so that no earlier report stands for it."""
        remarks = self._closing + [f"Also failed, with no verdict: {name}" for name in self._other_failures]
        if session.shouldfail or session.exitstatus > pytest.ExitCode.TESTS_FAILED:
            remarks.append("The run stopped early, or found nothing to check.")
        options = session.config.option
        for path in self._paths:
            run = document(
                self._entries, self.status, remarks, profile=options.parity_profile, seed=options.parity_seed
            )
            try:
                files.write(run, path)
                self._closing.append(f"Report: {path}")
            except (OSError, ValueError) as error:
                self._closing.append(f"The report {path} could not be written: {error}")
                self.status = self.status or Status.UNCHECKED
                session.exitstatus = session.exitstatus or Status.UNCHECKED.value
