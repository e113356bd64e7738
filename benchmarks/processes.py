"""Runs a job in a process of its own, so that it pays for its imports and finds no cache warm."""

import os
import subprocess
import sys
import time
from typing import NamedTuple


class Outcome(NamedTuple):
    seconds: float
    output: str
    cpu_seconds: float


def python(*arguments: str) -> Outcome:
    start, before = time.perf_counter(), _children_cpu()
    done = subprocess.run([sys.executable, *arguments], stdout=subprocess.PIPE, text=True)
    if done.returncode:
        raise RuntimeError(f"python {' '.join(arguments)} failed:\n{done.stdout}")
    return Outcome(time.perf_counter() - start, done.stdout, _children_cpu() - before)


def _children_cpu() -> float:
    times = os.times()
    return times.children_user + times.children_system
