"""The memory that `compare` takes for each parameter, beyond the imports and with the user's own two models."""

import itertools
import sys
import time
from collections.abc import Iterator

from benchmarks.duels import peak_resident
from benchmarks.harness import networks
from benchmarks.processes import python
from benchmarks.tables import header, row
from benchmarks.timing import duration

WIDTH, DEPTH, FAULTY = 1024, 12, 6


def run() -> Iterator[str]:
    yield header("Port", "Gradients", "Fault", "Parameters", "Result", "Time", "Peak bytes a parameter")
    for choices in itertools.product(("NNX", "function"), ("yes", "no"), ("none", "values", "gradients")):
        if choices[1:] == ("no", "gradients"):
            continue
        yield python("-m", __name__, *choices).output.splitlines()[-1]


def _measure(style: str, gradients: str, fault: str) -> str:
    """A fault is in one middle layer: another epsilon in its norm, or a GELU whose gradient alone is wrong."""
    import jax
    import torch

    import parity

    def gelu(x: jax.Array, number: int) -> jax.Array:
        y = jax.nn.gelu(x, approximate=False)
        return jax.lax.stop_gradient(y) + (x - jax.lax.stop_gradient(x)) if is_in("gradients", number) else y

    def is_in(kind: str, number: int) -> bool:
        return fault == kind and number == FAULTY

    def function(layers: list[list[jax.Array]], x: jax.Array, key: jax.Array, train: bool) -> jax.Array:
        for number, (up, up_bias, down, down_bias, gain, bias) in enumerate(layers):
            h = gelu(x @ up + up_bias, number)
            h = h * jax.random.bernoulli(jax.random.fold_in(key, number), 0.9, h.shape) / 0.9 if train else h
            epsilon = 1e-3 if is_in("values", number) else 1e-5
            x = jax.nn.standardize(h @ down + down_bias, epsilon=epsilon, algorithm="stable") * gain + bias
        return x

    def convert(state: dict) -> list[list[jax.Array]]:
        tensors = [jax.numpy.asarray(tensor.T) for tensor in state.values()]
        return [tensors[start : start + 6] for start in range(0, len(tensors), 6)]

    parity.assert_parity(*networks(4, 1), torch.randn(2, 3, 4), probes=False)  # loads all that is imported
    before = peak_resident()
    reference, port = networks(WIDTH, DEPTH)
    options = {"gradients": gradients == "yes"} | ({} if style == "NNX" else {"convert": convert})
    x = torch.randn(2, 16, WIDTH)
    if fault == "values":
        port.layers[5 * FAULTY + 4].epsilon = 1e-3
    elif fault == "gradients":
        port.layers[5 * FAULTY + 1] = lambda x: gelu(x, FAULTY)
    start = time.perf_counter()
    report = parity.compare(reference, port if style == "NNX" else function, x, **options)
    seconds, peak = time.perf_counter() - start, peak_resident() - before
    size = sum(weight.numel() for weight in reference.parameters())
    result = str(report).splitlines()[0].partition(";")[0]
    return row(style, gradients, fault, f"{size / 1e6:.0f}M", result, duration(seconds), f"{peak / size:.0f}")


if __name__ == "__main__":
    print(_measure(*sys.argv[1:]))
