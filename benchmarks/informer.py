"""The Informer's forward pass and training step."""

from collections.abc import Iterator

from benchmarks.duels import HEADER, model_duel
from benchmarks.rivals import Work

SIZES = ((1, 96), (256, 96), (32, 720))


def run() -> Iterator[str]:
    yield HEADER
    for training, target in ((False, 3), (True, 2)):
        for windows, steps in SIZES:
            yield model_duel(Work("Informer", windows, steps, training), target=target, seconds=3)[1]
