"""A user's project in a temporary folder, and the `pytest` and `parity` commands run on it in this process."""

import json
import shlex
import sys
import textwrap
from pathlib import Path
from typing import NamedTuple

import pytest

from parity.cli import main

HEADER = """
import os
import jax, jax.numpy as jnp, torch
from flax import nnx
from torch import nn
import parity
from tests.twins import Flax, Torch

BROKEN = bool(os.environ.get("BROKEN"))

def doubling(factor=2, **fields):
    '''The port is a torch module, so nothing is compiled.'''
    return parity.Port(**{
        "reference": lambda c: Torch(lambda m, x: 2 * x),
        "port": lambda c, rngs: Torch(lambda m, x: factor * x),
        "inputs": lambda c: [parity.integers(3, high=9, low=1, dtype=float)],
        "modes": ["eval"],
    } | fields)
"""


class Outcome(NamedTuple):
    status: int
    text: str

    def after(self, prefix):
        """The rest of the first line that starts with `prefix`."""
        found = [line.removeprefix(prefix) for line in self.text.splitlines() if line.startswith(prefix)]
        assert found, self.text
        return found[0]


class Project:
    def __init__(self, folder, monkeypatch, capsys):
        self.folder, self._monkeypatch, self._capsys = folder, monkeypatch, capsys
        monkeypatch.chdir(folder)
        monkeypatch.setattr(sys, "path", list(sys.path))
        monkeypatch.setattr(sys, "dont_write_bytecode", True)
        monkeypatch.setenv("PYTEST_ADDOPTS", "--import-mode=importlib --assert=plain")
        monkeypatch.setenv("COLUMNS", "200")

    def write(self, source, name="test_mine.py"):
        (self.folder / name).write_text(HEADER + textwrap.dedent(source))

    def json(self, name):
        return json.loads((self.folder / name).read_text())

    def run(self, command, *, broken=False):
        """Splits `command` as a shell does."""
        program, *arguments = shlex.split(command)
        self._monkeypatch.setenv("BROKEN", "1" * broken)
        self._monkeypatch.setattr(sys, "argv", [program, *arguments])
        try:
            status = pytest.main(arguments) if program == "pytest" else main()
        except SystemExit as stop:
            status = stop.code
        for name, module in list(sys.modules.items()):
            if Path(str(vars(module).get("__file__"))).is_relative_to(self.folder):
                del sys.modules[name]
        return Outcome(status, "".join(self._capsys.readouterr()))
