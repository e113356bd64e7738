"""The whole Informer suite, against the same checks run eagerly."""

import tempfile
from collections.abc import Iterator

from benchmarks.suites import suite
from benchmarks.tables import against, header, row
from benchmarks.timing import duration


def run() -> Iterator[str]:
    yield header("The Informer suite", "Time", "Ratio")
    with tempfile.TemporaryDirectory() as cache:
        first = suite("informer", cache=cache).seconds
        yield row("One worker, empty cache", duration(first), "")
        again = suite("informer", cache=cache).seconds
        yield row("One worker, full cache", duration(again), f"{first / again:.2f}x as fast")
    workers = suite("informer", "--numprocesses=2", "--dist=worksteal").seconds
    yield row("Two workers, empty cache", duration(workers), f"{first / workers:.2f}x as fast")
    eager = suite("informer", "-p", "no:cacheprovider", without="Compiling").seconds
    yield row("One worker, run eagerly", duration(eager), f"The first row gains {against(eager / first, 10)}")
