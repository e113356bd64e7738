"""One model's suite, as it is run after an edit, and what each of the gate's tricks gains on it."""

import tempfile
from collections.abc import Iterator

from benchmarks.suites import TRICKS, suite
from benchmarks.tables import header, row
from benchmarks.timing import duration


def run() -> Iterator[str]:
    """An edit that changes every program finds the cache as good as empty. One that changes none finds it full."""
    yield header("Suite", "Empty cache", "Full cache", "Quick profile, empty cache")
    shipped = {}
    for model in ("tide", "timemixer"):
        with tempfile.TemporaryDirectory() as cache:
            runs = suite(model, cache=cache), suite(model, cache=cache), suite(model, "--parity-profile=quick")
        shipped[model] = runs[0].cpu_seconds
        yield row(f"`parity check {model}`", *(duration(each.cpu_seconds) for each in runs))
    yield ""
    yield header("Trick", "TiDE without it", "Gain")
    for trick in TRICKS:
        without = suite("tide", without=trick).cpu_seconds
        yield row(trick, duration(without), f"{without / shipped['tide']:.2f}x")
