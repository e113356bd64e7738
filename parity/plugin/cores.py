"""Shares the cores between xdist's workers. Each would otherwise start a spinning torch thread on every core."""

import contextlib
import os
from collections.abc import Iterator

import torch


@contextlib.contextmanager
def own_share() -> Iterator[None]:
    threads = torch.get_num_threads()
    torch.set_num_threads(max(1, threads // int(os.environ.get("PYTEST_XDIST_WORKER_COUNT", "1"))))
    try:
        yield
    finally:
        torch.set_num_threads(threads)
