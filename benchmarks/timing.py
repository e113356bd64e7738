"""Times rival ways to do one job, in turn, so that a drift in the machine's speed meets them all alike."""

import statistics
import time
from collections.abc import Callable
from dataclasses import dataclass

TURN_SECONDS = 0.05


@dataclass(frozen=True)
class Timing:
    """Seconds a call: the first, which compiles, and the median of each later turn."""

    first: float
    turns: list[float]

    @property
    def median(self) -> float:
        return statistics.median(self.turns)

    @property
    def spread(self) -> float:
        """Half the range between the quartiles, as a share of the median."""
        low, _, high = statistics.quantiles(self.turns, method="inclusive")
        return (high - low) / 2 / self.median

    def __str__(self) -> str:
        return f"{duration(self.median)} ±{self.spread:.0%}"


def in_turn(*jobs: Callable[[], object], seconds: float = 1.5, least_turns: int = 3) -> list[Timing]:
    """Takes turns for `seconds`, and at least `least_turns` times. A job must wait for its own result."""
    firsts = [seconds_of(job) for job in jobs]
    rounds: list[list[float]] = []
    end = time.perf_counter() + seconds
    while len(rounds) < least_turns or time.perf_counter() < end:
        rounds.append([_turn(job) for job in jobs])
    return [Timing(first, list(turns)) for first, turns in zip(firsts, zip(*rounds, strict=True), strict=True)]


def seconds_of(job: Callable[[], object]) -> float:
    start = time.perf_counter()
    job()
    return time.perf_counter() - start


def duration(seconds: float) -> str:
    """To three figures."""
    return f"{float(f'{seconds:.3g}'):,g} s" if seconds >= 0.9995 else f"{seconds * 1e3:.3g} ms"


def _turn(job: Callable[[], object]) -> float:
    """A quick job is repeated, so that it is not timed while the other side's threads still spin."""
    calls = [seconds_of(job)]
    while sum(calls) < TURN_SECONDS:
        calls.append(seconds_of(job))
    return statistics.median(calls)
