"""The pytest plugin. Loading it imports neither torch nor JAX."""

import os
import sys
from typing import Any

import pytest

from parity.cases.profiles import PROFILES, parse_config
from parity.plugin.ending import QuickEnding
from parity.plugin.summary import Summary
from parity.reporting.files import check_path


def pytest_addoption(parser: pytest.Parser) -> None:
    add = parser.getgroup("parity").addoption
    add("--parity-profile", choices=PROFILES, default="ci", help="how many configs to check (default: ci)")
    add("--parity-seed", type=int, help="fixes configs, weights and inputs (default: 0; in deep, a new one)")
    add("--parity-config", metavar="LITERAL", help="check only this config, as a failure prints it")
    add("--parity-complete", action="store_true", help="fail if a missing package leaves anything out")
    add("--parity-report", metavar="FILE", action="append", help="write a .html, .json, .md or .txt report; repeatable")
    add("--parity-failures", metavar="DIR", default="parity-failures", help="where failing cases are saved")


def pytest_configure(config: pytest.Config) -> None:
    options = config.option
    if hasattr(config, "workerinput"):  # or the first worker would take most of a GPU's memory
        os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
    given = getattr(config, "workerinput", {}).get("parity_seed", options.parity_seed)
    try:
        options.parity_seed = PROFILES[options.parity_profile].seed(given)
        parse_config(options.parity_config)
        paths = [check_path(path) for path in options.parity_report or ()]
    except ValueError as error:
        raise pytest.UsageError(str(error)) from None
    config.pluginmanager.register(Summary(paths), "parity-summary")
    config.pluginmanager.register(QuickEnding(config), "parity-ending")


@pytest.hookimpl(optionalhook=True)
def pytest_configure_node(node: Any) -> None:
    """Gives each of xdist's workers the run's seed."""
    node.workerinput["parity_seed"] = node.config.option.parity_seed


@pytest.hookimpl(wrapper=True)
def pytest_pycollect_makeitem(collector: Any, name: str, obj: object) -> Any:
    found = yield
    if "parity.checks.declarations" not in sys.modules:
        return found
    from parity.plugin.items import collect

    if not (items := collect(collector, name, obj)):
        return found
    return [*items, *(found if isinstance(found, list) else filter(None, [found]))]
