"""Finds the declarations in a test module."""

import types
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

from parity.core.words import printable

if TYPE_CHECKING:
    from parity.checks.declarations import Declaration

SUITES = Path(__file__).resolve().parents[1] / "suites"
_DEEPEST = 8


def is_built_in(file: Path) -> bool:
    return file.resolve().parent == SUITES


def full_name(file: Path, label: str) -> str:
    """What a recording calls the declaration that it was made from."""
    return f"{'parity.suites.' if is_built_in(file) else ''}{file.stem}::{label}"


def declarations_in(name: str, value: Any, module: str, depth: int = 0) -> Iterator[tuple[str, "Declaration"]]:
    """`value` if it is one, and those in it if it is a container, or a class or an object that `module` defines."""
    from parity.checks.declarations import Declaration

    if isinstance(value, Declaration):
        yield name, value
        return
    owner = value if isinstance(value, type) else type(value)
    if isinstance(value, dict | types.MappingProxyType):
        inner: Mapping[Any, Any] = value
    elif isinstance(value, list | tuple | set | frozenset):
        inner = dict(enumerate(value))
    elif isinstance(value, types.SimpleNamespace) or owner.__module__ == module:
        inner = getattr(value, "__dict__", {})
    else:
        return
    for key, item in list(inner.items()) if depth < _DEEPEST and not name.startswith("__") else ():
        yield from declarations_in(f"{name}[{printable(str(key))}]", item, module, depth + 1)
