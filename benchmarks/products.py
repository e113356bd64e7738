"""The machine's limit: how fast each library multiplies two large float32 matrices."""

import functools
import os
from collections.abc import Iterator

import jax
import numpy as np
import torch

from benchmarks.level import SETTING
from benchmarks.tables import header, row
from benchmarks.timing import in_turn

SIZE = 1024


@functools.cache
def rates() -> tuple[float, float]:
    """torch's and JAX's operations a second, each in its best turn."""
    matrix = np.random.default_rng(0).standard_normal((SIZE, SIZE), np.float32)
    theirs, ours, product = torch.from_numpy(matrix), jax.device_put(matrix), jax.jit(jax.numpy.matmul)
    timings = in_turn(lambda: theirs @ theirs, lambda: product(ours, ours).block_until_ready())
    in_torch, in_jax = (2 * SIZE**3 / min(each.turns) for each in timings)
    return in_torch, in_jax


def run() -> Iterator[str]:
    yield header(f"{SIZE:,} x {SIZE:,} product", "torch", "JAX")
    yield row(f"MKL {os.environ.get(SETTING, 'as-is')}", *(f"{rate / 1e9:.0f} GFLOP/s" for rate in rates()))
