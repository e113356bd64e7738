"""A row of a table: neuralforecast and chronax on one job."""

import ctypes
import re
from pathlib import Path

from benchmarks.rivals import Job, Work, in_jax, in_torch, weights_of
from benchmarks.tables import against, header, row
from benchmarks.timing import duration, in_turn

HEADER = header("Work", "neuralforecast", "chronax", "Speed-up", "chronax's first call", "Peak MB of a call")


def duel(title: object, theirs: Job, ours: Job, *, target: float, seconds: float) -> tuple[float, str]:
    """The speed-up, and the row."""
    slow, fast = in_turn(theirs, ours, seconds=seconds)
    ratio, peaks = slow.median / fast.median, " / ".join(f"{peak_bytes(job) / 1e6:.0f}" for job in (theirs, ours))
    return ratio, row(title, slow, fast, against(ratio, target), duration(fast.first), peaks)


def model_duel(work: Work, *, target: float, seconds: float) -> tuple[float, str]:
    return duel(work, in_torch(work), in_jax(work, *weights_of(work)), target=target, seconds=seconds)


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
