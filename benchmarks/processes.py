"""Runs a job in a process of its own, so that it pays for its imports and finds no cache warm."""

import subprocess
import sys
import time
from typing import NamedTuple


class Outcome(NamedTuple):
    seconds: float
    output: str


def python(*arguments: str) -> Outcome:
    start = time.perf_counter()
    done = subprocess.run([sys.executable, *arguments], stdout=subprocess.PIPE, text=True)
    if done.returncode:
        raise RuntimeError(f"python {' '.join(arguments)} failed:\n{done.stdout}")
    return Outcome(time.perf_counter() - start, done.stdout)
