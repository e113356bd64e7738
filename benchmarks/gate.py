"""The gate, against slower ways to run the same cases and checks."""

import sys
import tempfile
import time
from collections.abc import Iterator
from typing import Any
from unittest import mock

from benchmarks.processes import python
from benchmarks.tables import against, header, row
from benchmarks.timing import duration

# Run eagerly, the whole suite would take many minutes.
SAMPLE = ("conv_layer", "trans_encoder_layer")


def run() -> Iterator[str]:
    yield header("Work", "Time", "Against", "Time", "Ratio")
    ours, plain, eager = (float(python("-m", __name__, way).output) for way in ("ours", "jit", "eager"))
    sample = " and ".join(f"`{name}`" for name in SAMPLE)
    yield row(f"{sample}, empty cache", duration(ours), "run eagerly", duration(eager), against(eager / ours, 10))
    yield row("The same", duration(ours), "default `jax.jit`", duration(plain), against(plain / ours, 2.5))
    with tempfile.TemporaryDirectory() as one, tempfile.TemporaryDirectory() as two:
        first, rerun, workers = _suite(one), _suite(one), _suite(two, "--numprocesses=2", "--dist=worksteal")
    yield row("Informer suite, rerun", duration(rerun), "its first run", duration(first), against(first / rerun, 2))
    yield row("Informer suite, 2 workers", duration(workers), "1", duration(first), against(first / workers, 1.6))


def _suite(cache: str, *options: str) -> float:
    return python("-m", "parity", "check", "informer", "-o", f"cache_dir={cache}", *options).seconds


def _time_sample(way: str) -> float:
    """After imports. "eager" dispatches the traced operations one by one, which spares it the port's Python code."""
    import jax
    import neuralforecast  # noqa: F401

    from parity.backends.jax import backend
    from parity.checks.gate import check
    from parity.suites import test_informer_layers

    compilers: dict[str, Any] = {"ours": backend.quick_jit, "jit": jax.jit, "eager": lambda function: function}
    start = time.perf_counter()
    with mock.patch.object(backend, "quick_jit", compilers[way]):
        for name in SAMPLE:
            report = check(getattr(test_informer_layers, name))
            if not report.ok:
                raise RuntimeError(str(report))
    return time.perf_counter() - start


if __name__ == "__main__":
    print(_time_sample(sys.argv[1]))
