"""The table of ports."""

from collections.abc import Iterator, Sequence

from parity.core.words import printable
from parity.reporting.data import Data
from parity.reporting.grids import plain_grid

HEADINGS = (
    "port",
    "oracle",
    "result",
    "judged",
    "set aside",
    "unreached",
    "float64",
    "float32",
    "deviations confirmed",
)
LEGEND = "Errors are the worst in the outputs, as a share of their scale, over all probes."


def cells(entry: Data) -> list[str]:
    errors = (share(entry["worst"][name]) if name in entry["worst"] else "-" for name in ("float64", "float32"))
    counts = str(entry["judged"]), str(sum(entry["set_aside"].values())), str(len(entry["unreached"]))
    confirmed = ", ".join(deviation["name"] for deviation in entry["deviations"] if deviation["confirmed"])
    return list(map(printable, (entry["name"], entry["oracle"], _result(entry), *counts, *errors, confirmed)))


def _result(entry: Data) -> str:
    """A port in progress fails like any other, but its blocks that only raise are told apart from wrong ones."""
    return "to write" if is_unwritten([fault["message"] for fault in entry["faults"]]) else entry["result"]


def is_unwritten(messages: Sequence[str]) -> bool:
    """Whether these faults say only that the port is still to be written."""
    return bool(messages) and all(message.startswith("the port raises NotImplementedError") for message in messages)


def share(error: float | None) -> str:
    return "inf" if error is None else f"{error:.1e}"


def table_lines(entries: Sequence[Data]) -> Iterator[str]:
    yield from plain_grid(HEADINGS, map(cells, entries))
    yield LEGEND


def run_line(document: Data) -> str:
    """The settings and the versions that the run had."""
    return ", ".join(f"{name} {value}" for name, value in (document["run"] | document["versions"]).items())
