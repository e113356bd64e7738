"""Finds the suites and declarations that a command line names."""

import difflib
import importlib
import importlib.util
import sys
from pathlib import Path
from types import ModuleType
from typing import TYPE_CHECKING

from parity.checks.discovery import SUITES, declarations_in, is_built_in

if TYPE_CHECKING:
    from parity.checks.declarations import Declaration


def suite_files(names: list[str]) -> list[Path]:
    """The built-in suites of these models, or all of them. A model's are `test_NAME.py` and `test_NAME_*.py`."""
    files = sorted(SUITES.glob("test_*.py"))
    models = {file: file.stem.split("_")[1] for file in files}
    for name in names:
        if name.lower() not in models.values():
            known = sorted(set(models.values()))
            near = difflib.get_close_matches(name.lower(), known, n=1)
            advice = f"Did you mean {near[0]}?" if near else f"There are: {', '.join(known)}."
            raise ValueError(f"There is no suite for {name!r}. {advice}")
    return [file for file in files if not names or models[file] in map(str.lower, names)]


def declarations_of(file: Path) -> "dict[str, Declaration]":
    module = _import(file)
    return {
        label: declaration
        for name, value in vars(module).items()
        for label, declaration in declarations_in(name, value, module.__name__)
    }


def named_declaration(target: str) -> "Declaration":
    """The declaration at `file.py::name`."""
    file, _, name = target.partition("::")
    if not name or not Path(file).is_file():
        raise ValueError(f"A port is named as file.py::name, with a file that exists, got {target!r}.")
    declarations = declarations_of(Path(file))
    if name not in declarations:
        raise ValueError(f"{file} declares no {name!r}. It declares: {', '.join(declarations) or 'nothing'}.")
    return declarations[name]


def _import(file: Path) -> ModuleType:
    import pytest

    try:
        return importlib.import_module(f"parity.suites.{file.stem}") if is_built_in(file) else _import_users(file)
    except (pytest.skip.Exception, SystemExit) as stop:
        raise ValueError(f"{file} stops while it is imported: {stop!r}") from None


def _import_users(file: Path) -> ModuleType:
    """Under the name and with the path that `python -m pytest` gives it."""
    file = file.resolve()
    root = next((folder for folder in file.parents if not (folder / "__init__.py").exists()), file.parent)
    spec = importlib.util.spec_from_file_location(".".join(file.relative_to(root).with_suffix("").parts), file)
    if not (spec and spec.loader):
        raise ValueError(f"{file} is not a Python file.")
    sys.path[:0] = [str(root), str(Path.cwd())]
    module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module
