"""A summary for a CI job's page. Users' text goes in code spans and blocks, where it is never markup."""

import re
from collections.abc import Iterator

from parity.core.words import printable
from parity.reporting.data import LEFT_OUT, Data
from parity.reporting.grids import markdown_grid
from parity.reporting.table import HEADINGS, LEGEND, cells, run_line

_USERS_COLUMNS = {"port", "oracle", "deviations confirmed"}


def summary(document: Data) -> str:
    return "\n\n".join(_blocks(document)) + "\n"


def _blocks(document: Data) -> Iterator[str]:
    yield f"## Parity gate: {document['result']}"
    yield from map(_span, document["remarks"])
    yield "\n".join(markdown_grid(HEADINGS, map(_row, document["reports"])))
    yield f"{LEGEND} Run with {run_line(document)}."
    for entry in document["reports"]:
        if entry["status"] and entry["result"] != LEFT_OUT:
            fence = _ticks(entry["text"], 3)
            yield f"### {_span(entry['name'])}"
            yield f"{fence}text\n{entry['text']}\n{fence}"


def _row(entry: Data) -> list[str]:
    return [
        _span(cell) if cell and heading in _USERS_COLUMNS else cell
        for heading, cell in zip(HEADINGS, cells(entry), strict=True)
    ]


def _span(text: str) -> str:
    ticks = _ticks(text, 1)
    return f"{ticks} {printable(text)} {ticks}"


def _ticks(text: str, fewest: int) -> str:
    """More backticks than `text` has in a row."""
    return "`" * max([fewest, *(len(run) + 1 for run in re.findall("`+", text))])
