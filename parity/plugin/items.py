"""A declaration as a pytest item."""

import ast
import importlib.util
import os
import shlex
from typing import Any

import pytest

from parity.declarations import Declaration
from parity.discovery import declarations_in
from parity.gate.profiles import PROFILES, Effort
from parity.plugin.summary import LEFT_OUT, ROW
from parity.report import Report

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


class DeclarationItem(pytest.Item):
    def __init__(self, *, declaration: Declaration, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.declaration = declaration

    def runtest(self) -> None:
        package, options = self.declaration.requires, self.config.option
        self._record("could not check", Report())
        if package and not importlib.util.find_spec(package):
            self._record(LEFT_OUT, Report())
            if options.parity_complete:
                pytest.fail(f"{package} is not installed, and --parity-complete allows nothing to be left out.", False)
            pytest.skip(f"{package} is not installed")
        from parity.gate.checking import check
        from parity.plugin.compile_cache import compile_cache

        only = ast.literal_eval(options.parity_config) if options.parity_config else None
        with compile_cache(self.config):
            report = check(self.declaration, Effort(PROFILES[options.parity_profile], options.parity_seed, only))
        self._record("MISMATCH" if report.faults else "parity" if report.ok else "could not check", report)
        if not report.ok:
            report.command = self._command(report)
            pytest.fail(str(report), pytrace=False)
        self.add_report_section("call", "parity", str(report))

    def reportinfo(self) -> tuple[Any, int, str]:
        return self.path, 0, self.name

    def _traceback_filter(self, excinfo: Any) -> Any:
        return excinfo.traceback.filter(lambda entry: not {"_pytest", "pluggy"} & set(str(entry.path).split(os.sep)))

    def _record(self, result: str, report: Report) -> None:
        self.stash[ROW] = {
            "name": f"{self.path.stem.removeprefix('test_')}: {self.name}",
            "oracle": self.declaration.oracle,
            "requires": self.declaration.requires,
            "result": result,
            "judged": report.judged,
            "set_aside": report.set_aside.total(),
            "worst": report.worst,
            "deviations": [deviation.name for deviation in report.deviations if deviation.confirmed],
        }

    def _command(self, report: Report) -> str:
        options = self.config.option
        target = f"{os.path.relpath(self.path, self.config.invocation_params.dir)}::{self.nodeid.partition('::')[2]}"
        words = ["pytest", target, f"--parity-seed={options.parity_seed}"]
        if report.config is not None and _is_literal(report.config):
            return shlex.join([*words, "--parity-config", repr(report.config)])
        return shlex.join([*words, f"--parity-profile={options.parity_profile}"])


def _is_literal(config: Any) -> bool:
    try:
        return bool(ast.literal_eval(repr(config)) == config)
    except (ValueError, SyntaxError):
        return False
