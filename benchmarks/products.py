"""The machine's limit: how fast each library multiplies two large float32 matrices."""

from collections.abc import Iterator

import jax
import numpy as np
import torch

from benchmarks.tables import header, row
from benchmarks.timing import in_turn

SIZE = 1024


def run() -> Iterator[str]:
    matrix = np.random.default_rng(0).standard_normal((SIZE, SIZE), np.float32)
    theirs, ours, product = torch.from_numpy(matrix), jax.device_put(matrix), jax.jit(jax.numpy.matmul)
    timings = in_turn(lambda: theirs @ theirs, lambda: product(ours, ours).block_until_ready())
    yield header("Work", "torch", "JAX")
    yield row(f"{SIZE:,} x {SIZE:,} product", *(f"{2 * SIZE**3 / each.median / 1e9:.0f} GFLOP/s" for each in timings))
