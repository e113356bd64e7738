"""docs/porting.md and docs/models.md say what the commands do."""

import re
import sys
import textwrap
from pathlib import Path

import pytest
from typer.testing import CliRunner

from chronax import models
from parity.cli import app
from parity.suites.catalogue import MODELS

DOCS = Path(__file__).parents[3] / "docs"


def parity_says(*arguments):
    return CliRunner().invoke(app, arguments, catch_exceptions=False).output


def with_method(source, code):
    """`source` with the `__call__` of the class that the first line of `code` names replaced by the rest."""
    heading, _, method = code.partition("\n")
    old = rf"(class {heading.removeprefix('# in ')}\(.*?)    def __call__.*?\n(?=\n\nclass |\Z)"
    source, found = re.subn(old, lambda match: match[1] + textwrap.indent(method, "    "), source, count=1, flags=re.S)
    assert found
    return source


def test_the_guide_runs_as_printed(tmp_path, monkeypatch, capsys):
    pytest.importorskip("neuralforecast")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    port, statuses = tmp_path / "dlinear_port.py", []
    guide = (DOCS / "porting.md").read_text().partition("## Run your own model")[0]  # the tests of verify run that
    for language, text in re.findall(r"```(\w+)\n(.*?)```", guide, re.S):
        if language == "python":
            port.write_text("import jax.numpy as jnp\n" + with_method(port.read_text(), text))
            continue
        command, *shown = text.splitlines()
        _, program, *arguments = command.split()
        if program == "parity":
            output = parity_says(*arguments)
        else:
            statuses.append(pytest.main([*arguments, "-p", "no:cacheprovider"]))
            output = capsys.readouterr().out
            del sys.modules["dlinear_port"], sys.modules["test_dlinear_port"]
        assert [line for line in shown if line not in output] == [], output
    assert statuses == [1, 1, 0]
    assert len(list(tmp_path.glob("parity-failures/*"))) == 1  # the wrong turn, and no unwritten block


def test_the_table_of_models_is_what_parity_list_prints():
    table = re.search(r"^\| Model .*?(?=\n\n|\n\Z)", (DOCS / "models.md").read_text(), re.S | re.M)[0]
    assert table + "\n" == parity_says("list", "--markdown"), "Paste in the output of `parity list --markdown`."


def test_parity_list_shows_every_model_with_its_deviations():
    output = parity_says("list")
    shown = dict(re.findall(r"^(\w+) +(ported|not ported)$", output, re.M))
    assert shown == {name: "ported" if hasattr(models, name) else "not ported" for name in MODELS}
    assert re.search(r"^Informer +ported\n    deviation, head transpose: neuralforecast flattens", output, re.M)
