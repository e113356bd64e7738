"""neuralforecast and chronax on one job."""

import ctypes
import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from statistics import geometric_mean, median
from typing import Any

from benchmarks.rivals import Job, Work, in_jax, in_torch, losses, port, weights_of
from benchmarks.tables import against, header, row
from benchmarks.timing import Timing, duration, in_turn

ENOUGH = 0.7  # of the product rate: a job that reaches it meets any target
HEADER = header("Work", "neuralforecast", "chronax", "Speed-up", "Share", "chronax's first call")


@dataclass(frozen=True)
class Duel:
    """`share` is the rate of chronax's matrix products over the whole job, as a share of the machine's best."""

    theirs: Timing
    ours: Timing
    share: float

    @property
    def ratio(self) -> float:
        return self.theirs.median / self.ours.median

    def meets(self, target: float) -> bool:
        return self.ratio >= target or self.share >= ENOUGH

    def cell(self, target: float) -> str:
        """In bold if it misses."""
        text = f"{self.ratio:.2f}x, {duration(self.ours.median)}, {self.share:.0%}"
        return text if self.meets(target) else f"**{text}**"

    def line(self, title: object, target: float) -> str:
        speed_up = f"{self.ratio:.2f}x" if self.meets(target) else against(self.ratio, target)
        return row(title, self.theirs, self.ours, speed_up, f"{self.share:.0%}", duration(self.ours.first))


def duel(theirs: Job, ours: Job, operations: int, *, seconds: float) -> Duel:
    from benchmarks.products import rates

    slow, fast = in_turn(theirs, ours, seconds=seconds)
    return Duel(slow, fast, operations / fast.median / max(rates()))


def model_duel(work: Work, *, seconds: float) -> Duel:
    model, theirs = port(work, *weights_of(work)), in_torch(work)
    return duel(theirs, in_jax(work, model), _operations(work, model, theirs), seconds=seconds)


def summary(title: str, duels: Sequence[Duel], *, least: float, mean: float | None = None) -> str:
    """A sentence on cells that should each reach `least`, and together `mean`."""
    ratio = geometric_mean(each.ratio for each in duels)
    below = [each for each in duels if each.ratio < least]
    spread = median(timing.spread for each in duels for timing in (each.theirs, each.ours))
    return (
        f"- {title}: geometric mean {against(ratio, mean or 0)}. Of {len(duels)} cells, {len(below)} are below "
        f"{least:g}x, and {sum(not each.meets(least) for each in below)} of those also below a share of {ENOUGH:.0%}. "
        f"The median spread is ±{spread:.0%}."
    )


def _operations(work: Work, model: Any, theirs: Job) -> int:
    """Those of the plain call, so that what an entry point computes twice counts once."""
    import jax
    from flax import nnx

    from benchmarks.operations import operations_in_jax, operations_in_torch

    copy, batch = nnx.clone(model), work.batch()
    (copy.train if work.training else copy.eval)()
    graph, weights, rest = nnx.split(copy, nnx.Param, ...)

    def loss(weights: Any) -> jax.Array:
        return losses(nnx.merge(graph, weights, rest, copy=True), batch).mean()

    return min(operations_in_jax(jax.grad(loss) if work.training else loss, weights), operations_in_torch(theirs))


def peak_bytes(job: Job) -> int:
    """How far one call raises the resident memory, once the allocator has handed back what is free. Linux only."""
    ctypes.CDLL(None).malloc_trim(0)
    Path("/proc/self/clear_refs").write_text("5")  # resets the peak
    before = peak_resident()
    job()
    return peak_resident() - before


def peak_resident() -> int:
    """The most bytes that this process has held."""
    return 1024 * int(re.findall(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[0])
