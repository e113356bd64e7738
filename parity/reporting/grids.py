"""Lays out every table that is printed. Cells are never read as markup, and never wrapped."""

import io
import re
from collections.abc import Collection, Iterable, Sequence
from typing import Any

from parity.core.words import printable

_WIDEST = 100_000


def plain_grid(headings: Sequence[str], rows: Iterable[Sequence[str]], right: Collection[str] = ()) -> list[str]:
    """Aligned columns. Those whose headings are in `right` are set to the right."""
    return _lines(headings, rows, right, box=None, pad_edge=False)


def markdown_grid(headings: Sequence[str], rows: Iterable[Sequence[str]]) -> list[str]:
    """The cells are Markdown already, but for their bars. They are not padded, since one may be very long."""
    from rich import box

    top, _, *lines = _lines(
        headings, ([cell.replace("|", r"\|") for cell in row] for row in rows), (), box=box.MARKDOWN
    )
    return [re.sub(r" +\|", " |", line) for line in (top, "|---" * len(headings) + "|", *lines)]


def _lines(headings: Sequence[str], rows: Iterable[Sequence[str]], right: Collection[str], **style: Any) -> list[str]:
    from rich.console import Console  # it takes longer to load than all else that `import parity` needs
    from rich.table import Column, Table
    from rich.text import Text

    columns = (Column(Text(printable(name)), justify="right" if name in right else "left") for name in headings)
    table = Table(*columns, **style)
    for row in rows:
        table.add_row(*(Text(printable(cell)) for cell in row))
    page = io.StringIO()
    Console(file=page, width=_WIDEST, color_system=None, force_jupyter=False, legacy_windows=False).print(table)
    return [line.rstrip() for line in page.getvalue().splitlines() if line.strip()]
