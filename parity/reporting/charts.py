"""The geometry of the page's pictures, in pixels. The templates draw them as SVG."""

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from parity.reporting.data import Data

_SMALLEST, _LARGEST = -18, 2  # the powers of ten that the axis of errors spans
_MOST_ROWS, _MOST_COLUMNS = 16, 12


class Cell(NamedTuple):
    row: int
    column: int
    colour: str
    label: str


def on_error_axis(share: float | None) -> float:
    """From 0 to 1, logarithmically. An error that is not finite lies at the end."""
    power = _LARGEST if share is None else math.log10(max(share, 10.0**_SMALLEST))
    return (min(power, _LARGEST) - _SMALLEST) / (_LARGEST - _SMALLEST)


def error_ticks() -> list[tuple[float, str]]:
    return [(on_error_axis(10.0**power), f"1e{power}" if power else "1") for power in range(-16, 1, 4)]


def exceeds(layer: Data) -> bool:
    return layer["error"] is None or (layer["allowance"] is not None and layer["error"] > layer["allowance"])


def heat_cells(difference: Data) -> Iterator[Cell]:
    """Pale within the allowance, and beyond it from yellow to dark red at the largest gap."""
    rows = difference["heat"]["cells"]
    largest = max((gap for row in rows for gap in row if gap is not None), default=0)
    for row, gaps in enumerate(rows):
        for column, gap in enumerate(gaps):
            if gap is None:
                yield Cell(row, column, "#5b21b6", "not finite on one side")
            elif gap <= difference["allowance"]:
                yield Cell(row, column, "#e6eef5", f"{gap:.2g}")
            else:
                heat = gap / largest
                yield Cell(row, column, f"hsl({48 * (1 - heat):.0f} 90% {72 - 40 * heat:.0f}%)", f"{gap:.2g}")


def placed_cells(rearrangement: Data, *, moved: bool) -> list[Cell]:
    """A corner of the last two axes, where an element first moves. Each is coloured by its row in the port."""
    origins = rearrangement["origins"]
    rows, columns = (1, *rearrangement["shape"])[-2:]
    first = next(number for number, origin in enumerate(origins) if origin != number)
    start = first - first % (rows * columns)
    top, left = divmod(first - start, columns)
    top, left = top - top % _MOST_ROWS, left - left % _MOST_COLUMNS
    cells = []
    for row in range(top, min(rows, top + _MOST_ROWS)):
        for column in range(left, min(columns, left + _MOST_COLUMNS)):
            here = start + row * columns + column
            line, position = divmod((origins[here] if moved else here) - start, columns)
            colour = f"hsl({line * 137.5 % 360:.0f} 65% 80%)" if 0 <= line < rows else "#ddd"
            cells.append(Cell(row - top, column - left, colour, f"{line},{position}" if 0 <= line < rows else "…"))
    return cells


def moved_count(rearrangement: Data) -> int:
    return sum(origin != number for number, origin in enumerate(rearrangement["origins"]))


def value_range(forecast: Data) -> tuple[float, float]:
    values = [value for name in ("actual", "reference", "port") for value in forecast[name] if value is not None]
    low, high = min(values, default=0), max(values, default=0)
    return (low, high) if low < high else (low - (abs(low) or 1), high + (abs(high) or 1))


def line_path(values: Sequence[float | None], span: tuple[float, float], width: int, height: int) -> str:
    """An SVG path that breaks at each gap. A lone value shows as a dot."""
    steps, drawing = [], False
    for number, value in enumerate(values):
        if value is not None:
            x, y = width * number / max(len(values) - 1, 1), height * (span[1] - value) / (span[1] - span[0])
            steps.append(f"L{x:.1f} {y:.1f}" if drawing else f"M{x:.1f} {y:.1f}h0")
        drawing = value is not None
    return "".join(steps)
