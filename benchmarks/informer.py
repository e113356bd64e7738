"""The Informer's forward pass, training step and `predict`."""

from collections.abc import Iterator

from benchmarks.duels import HEADER, model_duel
from benchmarks.predict import predict_duels
from benchmarks.rivals import Work

SIZES = ((1, 96), (256, 96), (32, 720))


def run() -> Iterator[str]:
    yield HEADER
    for training in (False, True):
        for windows, steps in SIZES:
            work = Work("Informer", windows, steps, training)
            yield model_duel(work, seconds=3).line(work, 2.5 if training else 3 if windows == 1 else 5)
    yield predict_duels("Informer", [1024], seconds=4)[0].line("Informer `predict`, 1,024 series", 3.5)
