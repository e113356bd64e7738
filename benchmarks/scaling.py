"""One attention layer's time and memory as the sequence grows: ProbSparse beside full attention, both in chronax."""

import functools
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import jax
import numpy as np
from flax import nnx
from matplotlib.figure import Figure

from benchmarks.duels import peak_bytes
from benchmarks.tables import header, row
from benchmarks.timing import Timing, in_turn
from chronax.layers.attention import AttentionLayer

LENGTHS = (96, 192, 384, 720, 1440, 2880, 4800, 9600)
WIDTH = 128
FACTORS = {"ProbSparse": 3, "Full": None}
PLOT = Path(__file__).parents[1] / "docs" / "attention-scaling.png"


def run() -> Iterator[str]:
    yield header("Length", *(f"{name} {what}" for what in ("time", "MB") for name in FACTORS))
    layers = [
        AttentionLayer(hidden_size=WIDTH, n_head=4, factor=factor, mask_flag=False, rngs=nnx.Rngs(0))
        for factor in FACTORS.values()
    ]
    milliseconds, megabytes = [], []
    for length in LENGTHS:
        timings, sizes = _measure(layers, length)
        milliseconds.append([1e3 * timing.median for timing in timings])
        megabytes.append(sizes)
        yield row(f"{length:,}", *timings, *(f"{size:.1f}" for size in sizes))
    _plot({"Time (ms)": np.array(milliseconds), "Working memory (MB)": np.array(megabytes)})


def _measure(layers: list[AttentionLayer], length: int) -> tuple[list[Timing], list[float]]:
    """Memory is the larger of the scratch space that XLA plans, which omits a fused kernel's, and a measured rise."""
    x = jax.device_put(np.random.default_rng(0).standard_normal((1, length, WIDTH), np.float32))
    key = jax.random.key(0)
    attend = jax.jit(lambda layer, x, key: layer(x, x, x, sample_key=key))
    compiled: list[Any] = [attend.lower(layer, x, key).compile() for layer in layers]

    def call(index: int) -> None:
        compiled[index](layers[index], x, key).block_until_ready()

    jobs = [functools.partial(call, index) for index in range(len(layers))]
    timings = in_turn(*jobs, seconds=0.5)
    planned = [function.memory_analysis().temp_size_in_bytes for function in compiled]
    return timings, [max(plan, peak_bytes(job)) / 1e6 for plan, job in zip(planned, jobs, strict=True)]


def _plot(panels: dict[str, np.ndarray]) -> None:
    figure = Figure(figsize=(9, 3.6), layout="constrained")
    growth = np.array(LENGTHS) * np.log(LENGTHS)
    for axes, (title, values) in zip(figure.subplots(1, 2), panels.items(), strict=True):
        axes.loglog(LENGTHS, values, marker="o", label=list(FACTORS))
        axes.loglog(LENGTHS, growth / growth[-1] * values[-1, 0], ":", color="grey", label="L log L")
        axes.set(xlabel="Length L", ylabel=title)
        axes.legend()
    figure.savefig(PLOT, dpi=100)
