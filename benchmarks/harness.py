"""What a user of the harness calls, on small and large inputs. Each job has its own process."""

import sys
from collections.abc import Callable, Iterator
from typing import Any

from benchmarks.duels import peak_resident
from benchmarks.processes import python
from benchmarks.tables import header, row
from benchmarks.timing import duration, seconds_of

# Width and depth: 2 thousand, 5 million and 50 million parameters.
SIZES = {"small": (16, 1), "medium": (320, 6), "large": (1024, 6)}


def run() -> Iterator[str]:
    yield header("Call", "Time")
    yield row("`import parity`", duration(python("-c", "import parity").seconds))
    yield row("`parity --help`", duration(python("-m", "parity", "--help").seconds))
    for job in ("transplant", "compare"):
        for size in SIZES:
            parameters, seconds, peak = map(float, python("-m", __name__, job, size).output.split())
            memory = f", with a peak of {peak / 1e9:.1f} GB" if (job, size) == ("compare", "large") else ""
            yield row(f"`{job}`, {parameters:,.0f} parameters", duration(seconds) + memory)
    parameters, seconds, _ = map(float, python("-m", __name__, "compare", "transformer").output.split())
    yield row(f"`compare`, a masked transformer of two layers and {parameters:,.0f} parameters", duration(seconds))


def networks(width: int, depth: int) -> tuple[Any, Any]:
    import torch
    from flax import nnx
    from torch import nn

    from chronax import layers

    torch.manual_seed(0)
    rngs, theirs, ours = nnx.Rngs(0), list[Any](), list[Any]()
    for _ in range(depth):
        theirs += [nn.Linear(width, 4 * width), nn.GELU(), nn.Dropout(0.1), nn.Linear(4 * width, width)]
        ours += [nnx.Linear(width, 4 * width, rngs=rngs), layers.activation("gelu"), nnx.Dropout(0.1, rngs=rngs)]
        theirs += [nn.LayerNorm(width)]
        ours += [nnx.Linear(4 * width, width, rngs=rngs), layers.LayerNorm(width)]
    return nn.Sequential(*theirs), nnx.Sequential(*ours)


def _time(job: str, size: str) -> tuple[int, float]:
    """After imports."""
    import torch

    from parity import assert_parity, transplant

    if size in SIZES:
        (reference, port), inputs = networks(*SIZES[size]), [torch.randn(2, 16, SIZES[size][0])]
    else:
        from benchmarks.transformer import pair

        reference, port, inputs = pair()
    jobs: dict[str, Callable[[], None]] = {
        "transplant": lambda: transplant(reference, port),
        "compare": lambda: assert_parity(reference, port, *inputs),
    }
    return sum(weight.numel() for weight in reference.parameters()), seconds_of(jobs[job])


if __name__ == "__main__":
    print(*_time(*sys.argv[1:]), peak_resident())
