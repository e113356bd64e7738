"""A declaration as a pytest item."""

import dataclasses
import os
import re
import shlex
import zlib
from typing import Any

import pytest

from parity.cases.profiles import PROFILES, Effort, is_literal, parse_config
from parity.checks.declarations import Declaration, Port
from parity.checks.discovery import declarations_in, full_name, is_built_in
from parity.core.errors import is_ours, own_failure, summarize
from parity.core.installation import check_installation
from parity.core.report import Report
from parity.plugin.summary import ENTRY
from parity.reporting.data import LEFT_OUT, entry
from parity.reporting.table import HEADINGS, cells, is_unwritten
from parity.verdict.session import unchecked

_SEEN = pytest.StashKey[set[int]]()


def collect(collector: Any, name: str, value: object) -> list["DeclarationItem"]:
    """An item for each declaration in `value` that this module has not given one already."""
    module = collector.getparent(pytest.Module)
    seen, items = module.stash.setdefault(_SEEN, set()), []
    for label, declaration in declarations_in(name, value, module.obj.__name__):
        if id(declaration) not in seen:
            seen.add(id(declaration))
            items.append(DeclarationItem.from_parent(collector, name=label, declaration=declaration))
    return items


class DeclarationItem(pytest.Function):
    """To pytest it is a test function with no arguments, so marks and autouse fixtures apply to it."""

    def __init__(self, *, declaration: Declaration, **kwargs: Any) -> None:
        super().__init__(**kwargs, callobj=lambda: None)
        self.declaration = declaration
        self._recorded = isinstance(declaration, Port) and declaration.recordings is not None

    def runtest(self) -> None:
        if not (self.declaration.available or self._recorded):
            self._leave_out()
        try:
            report = self._check()
        except BaseException as error:
            self._record(unchecked(f"The check raises {summarize(error)}"))
            raise
        self._record(report)
        if not report.ok:
            pytest.fail(str(report), pytrace=False)
        self.add_report_section("call", "parity", str(report))

    def record_left_out(self, reason: str) -> None:
        self._record(unchecked(reason), result=LEFT_OUT, headline=LEFT_OUT)

    def reportinfo(self) -> tuple[Any, int, str]:
        return self.path, 0, self.name

    def _traceback_filter(self, excinfo: Any) -> Any:
        return excinfo.traceback.filter(lambda entry: not {"_pytest", "pluggy"} & set(str(entry.path).split(os.sep)))

    def _leave_out(self) -> None:
        reason = f"{self.declaration.requires} is not installed"
        if self.config.option.parity_complete:
            reason += ", and --parity-complete allows nothing to be left out."
            self._record(unchecked(reason))
            pytest.fail(reason, pytrace=False)
        self.record_left_out(reason)
        pytest.skip(reason)

    def _check(self) -> Report:
        check_installation()
        from parity.checks.gate import check
        from parity.plugin.compile_cache import compile_cache
        from parity.plugin.cores import own_share

        options = self.config.option
        effort = Effort(PROFILES[options.parity_profile], options.parity_seed, parse_config(options.parity_config))
        with compile_cache(self.config), own_share():
            report = check(self.declaration, effort, name=self.name)
            if not report.ok:
                report = dataclasses.replace(report, command=self._command(report))
            wrong = report.faults and not is_unwritten([fault.message for fault in report.faults])
            if wrong and report.config is not None and isinstance(self.declaration, Port):
                report = self._save_failure(self.declaration, report)
        return report

    def _record(self, report: Report, **instead: str) -> None:
        name = f"{self.path.stem.removeprefix('test_')}: {self.name}"
        oracle = self.declaration.oracle
        if not self.declaration.available and self._recorded:
            oracle += " (recorded)"
        self.stash[ENTRY] = entry(name, oracle, report) | instead
        self.user_properties += list(zip(HEADINGS, cells(self.stash[ENTRY]), strict=True))  # for JUnit

    def _relative(self, path: "os.PathLike[str]") -> str:
        relative = os.path.relpath(path, self.config.invocation_params.dir)
        return os.path.join(".", relative) if relative.startswith(("-", "@")) else relative

    def _command(self, report: Report) -> str:
        options = self.config.option
        target = f"{self._relative(self.path)}::{self.nodeid.partition('::')[2]}"
        words = ["pytest", target, f"--parity-seed={options.parity_seed}"]
        if report.config is not None and is_literal(report.config):
            return f"{shlex.join(words)} --parity-config={_quoted(repr(report.config))}"
        return shlex.join([*words, f"--parity-profile={options.parity_profile}"])

    def _save_failure(self, port: Port, report: Report) -> Report:
        """Whatever goes wrong here, the verdict stands."""
        from parity.backends.recorded.model import RecordingError
        from parity.checks.recording import save_failure

        options, name = self.config.option, full_name(self.path, self.name)
        folder = self.config.invocation_params.dir / options.parity_failures
        code = zlib.crc32(f"{self.nodeid} {options.parity_seed} {report.config!r}".encode())
        file = folder / f"{re.sub('[^A-Za-z0-9_]+', '-', name).strip('-')[-80:]}-{code:08x}.safetensors"
        try:
            save_failure(port, name, file, report, options.parity_seed)
        except Exception as error:
            why = own_failure(error) if is_ours(error) and not isinstance(error, RecordingError | OSError) else error
            return dataclasses.replace(report, notes=[*report.notes, f"The case was not saved: {why}"])
        target = [] if is_built_in(self.path) else ["--port", f"{self._relative(self.path)}::{self.name}"]
        return dataclasses.replace(report, replay=shlex.join(["parity", "replay", self._relative(file), *target]))


def _quoted(literal: str) -> str:
    """In double quotes where a shell takes that literally, since `shlex` makes a dict's own quotes hard to read."""
    return shlex.quote(literal) if re.search(r'["$`\\!]', literal) else f'"{literal}"'
