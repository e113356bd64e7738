"""The pytest plugin. Loading it imports neither torch nor JAX."""

import secrets
import sys
from typing import Any

import pytest

from parity.gate.profiles import PROFILES
from parity.plugin.summary import Summary


def pytest_addoption(parser: pytest.Parser) -> None:
    group = parser.getgroup("parity")
    group.addoption("--parity-profile", choices=PROFILES, default="ci", help="how many configs to check (default: ci)")
    group.addoption(
        "--parity-seed", type=int, help="fixes configs, weights and inputs (default: 0; in deep, a new one)"
    )
    group.addoption("--parity-config", metavar="LITERAL", help="check only this config, as a failure prints it")
    group.addoption("--parity-complete", action="store_true", help="fail if a missing package leaves anything out")


def pytest_configure(config: pytest.Config) -> None:
    if config.option.parity_seed is None:  # xdist hands its workers these options
        config.option.parity_seed = secrets.randbelow(10**6) if PROFILES[config.option.parity_profile].explores else 0
    config.pluginmanager.register(Summary(), "parity-summary")


@pytest.hookimpl(wrapper=True)
def pytest_pycollect_makeitem(collector: Any, name: str, obj: object) -> Any:
    found = yield
    if found or "parity.declarations" not in sys.modules:
        return found
    from parity.plugin.items import collect

    return collect(collector, name, obj) or found
