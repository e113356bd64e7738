"""One model's suite, as it is run after an edit, and what each of the gate's tricks gains on it."""

import tempfile
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor

from benchmarks.suites import TRICKS, suite
from benchmarks.tables import header, row
from benchmarks.timing import duration

_QUICK = "--parity-profile=quick"


def run() -> Iterator[str]:
    """An edit that changes every program finds the cache as good as empty. One that changes none finds it full."""
    yield header("Suite", "Empty cache", "Full cache", "Quick profile, empty cache")
    for model in ("tide", "timemixer"):
        with tempfile.TemporaryDirectory() as cache:
            runs = suite(model, cache=cache), suite(model, cache=cache), suite(model, _QUICK)
        yield row(f"`parity check {model}`", *(duration(each.cpu_seconds) for each in runs))
    yield ""
    yield from _tricks()


def _tricks() -> Iterator[str]:
    """Some gain less than one run differs from the next, so both sides run at once. `gate` times compiling itself."""
    yield header("Trick", "With", "Without", "Gain")
    with ProcessPoolExecutor(2) as pool:
        for trick in (trick for trick in TRICKS if trick != "Compiling"):
            runs = [pool.submit(suite, "timemixer", _QUICK, trick=trick, off=off) for off in (False, True, True, False)]
            first, second, third, fourth = (run.result().cpu_seconds for run in runs)
            shipped, without = (first + fourth) / 2, (second + third) / 2
            yield row(trick, duration(shipped), duration(without), f"{without / shipped:.2f}x")
