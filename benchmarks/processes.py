"""Runs a job in a process of its own, so that it pays for its imports and finds no cache warm."""

import os
import subprocess
import sys
import time
from typing import NamedTuple


class Outcome(NamedTuple):
    seconds: float
    peak_bytes: int
    output: str


def python(*arguments: str) -> Outcome:
    start = time.perf_counter()
    with subprocess.Popen([sys.executable, *arguments], stdout=subprocess.PIPE, text=True) as process:
        assert process.stdout
        output = process.stdout.read()
        _, status, usage = os.wait4(process.pid, 0)
    if status:
        raise RuntimeError(f"python {' '.join(arguments)} failed:\n{output}")
    return Outcome(time.perf_counter() - start, usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024), output)
