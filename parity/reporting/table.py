"""The table that ends a run of the gate."""

from collections.abc import Iterator, Sequence
from typing import Any

_HEADINGS = ("port", "oracle", "result", "judged", "set aside", "float64", "float32", "deviations confirmed")


def cells(row: dict[str, Any]) -> tuple[str, ...]:
    errors = (f"{row['worst'][name]:.1e}" if name in row["worst"] else "-" for name in ("float64", "float32"))
    counts = str(row["judged"]), str(row["set_aside"])
    return row["name"], row["oracle"], row["result"], *counts, *errors, ", ".join(row["deviations"])


def table_lines(rows: Sequence[dict[str, Any]]) -> Iterator[str]:
    table = [_HEADINGS, *map(cells, rows)]
    widths = [max(map(len, column)) for column in zip(*table, strict=True)]
    for line in table:
        yield "  ".join(cell.ljust(width) for cell, width in zip(line, widths, strict=True)).rstrip()
    yield "Errors are the worst in the outputs, as a share of their scale, over all probes."
