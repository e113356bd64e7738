"""The whole Informer suite, against the same checks run eagerly."""

import tempfile
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor

from benchmarks.suites import suite
from benchmarks.tables import against, header, row
from benchmarks.timing import duration


def run() -> Iterator[str]:
    """The eager run is so long that it gets a core of its own, beside the others."""
    yield header("The Informer suite", "CPU time", "Ratio")
    with tempfile.TemporaryDirectory() as cache, ProcessPoolExecutor(1) as pool:
        running = pool.submit(suite, "informer", "-p", "no:cacheprovider", trick="Compiling", off=True)
        first, again = (suite("informer", cache=cache).cpu_seconds for _ in range(2))
        eager = running.result().cpu_seconds
    yield row("Run eagerly", duration(eager), "")
    yield row("Empty cache", duration(first), f"{against(eager / first, 10)} against the eager run")
    yield row("Full cache", duration(again), f"{first / again:.2f}x against an empty one")
    workers = suite("informer", "--numprocesses=2", "--dist=worksteal").seconds
    yield f"\nWith two workers and an empty cache, the wait is {duration(workers)}."
