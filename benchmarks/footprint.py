"""The memory that `compare` takes for each parameter, beyond the imports and with the user's own two models."""

import sys
from collections.abc import Iterator

from benchmarks.duels import peak_resident
from benchmarks.harness import networks
from benchmarks.processes import python
from benchmarks.tables import header, row
from benchmarks.timing import duration, seconds_of

WIDTH, DEPTH = 1024, 12


def run() -> Iterator[str]:
    yield header("Port", "Gradients", "Parameters", "Time", "Peak bytes a parameter")
    for port in ("NNX", "function"):
        for gradients in ("yes", "no"):
            yield python("-m", __name__, port, gradients).output.splitlines()[-1]


def _measure(style: str, gradients: str) -> str:
    import jax
    import torch

    import parity

    def function(layers: list[list[jax.Array]], x: jax.Array, key: jax.Array, train: bool) -> jax.Array:
        for number, (up, up_bias, down, down_bias, gain, bias) in enumerate(layers):
            h = jax.nn.gelu(x @ up + up_bias, approximate=False)
            h = h * jax.random.bernoulli(jax.random.fold_in(key, number), 0.9, h.shape) / 0.9 if train else h
            x = jax.nn.standardize(h @ down + down_bias, algorithm="stable") * gain + bias
        return x

    def convert(state: dict) -> list[list[jax.Array]]:
        tensors = [jax.numpy.asarray(tensor.T) for tensor in state.values()]
        return [tensors[start : start + 6] for start in range(0, len(tensors), 6)]

    parity.assert_parity(*networks(4, 1), torch.randn(2, 3, 4), probes=False)  # loads all that is imported
    before = peak_resident()
    reference, port = networks(WIDTH, DEPTH)
    options = {"gradients": gradients == "yes"} | ({} if style == "NNX" else {"convert": convert})
    x = torch.randn(2, 16, WIDTH)
    seconds = seconds_of(lambda: parity.assert_parity(reference, port if style == "NNX" else function, x, **options))
    size = sum(weight.numel() for weight in reference.parameters())
    return row(style, gradients, f"{size / 1e6:.0f}M", duration(seconds), f"{(peak_resident() - before) / size:.0f}")


if __name__ == "__main__":
    print(_measure(*sys.argv[1:]))
