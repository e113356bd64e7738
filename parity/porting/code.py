"""Pieces of Python source."""

import json
import textwrap
from collections.abc import Iterable
from typing import Any

_LONGEST = 84  # leaves room for an indent and an assignment


def enclosed(opening: str, items: Iterable[str], closing: str = ")") -> str:
    """`items` between brackets: on one line if they fit, or else one a line."""
    items = list(items)
    line = f"{opening}{', '.join(items)}{closing}"
    if len(line) <= _LONGEST and "\n" not in line:
        return line
    return "\n".join([opening, *(indented(f"{item},") for item in items), closing])


def indented(source: str) -> str:
    return textwrap.indent(source, "    ")


def docstring(*paragraphs: str) -> str:
    escaped = (paragraph.replace("\\", "\\\\").replace('"', "'") for paragraph in paragraphs if paragraph)
    text = "\n\n".join(textwrap.fill(paragraph, 110, break_on_hyphens=False) for paragraph in escaped)
    return f'"""{text}\n"""' if "\n" in text else f'"""{text}"""'


def literal(value: Any) -> str:
    return json.dumps(value) if isinstance(value, str) else repr(value)
