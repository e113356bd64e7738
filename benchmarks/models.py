"""The other models' forward passes and training steps, on a small and a large batch."""

from collections.abc import Iterator

from benchmarks.duels import model_duel, summary
from benchmarks.rivals import MULTIVARIATE, Work
from benchmarks.tables import header, row
from chronax import models
from chronax.models.base import ForecastModel

NETWORKS = [
    name for name, value in vars(models).items() if isinstance(value, type) and issubclass(value, ForecastModel)
]
MODELS = sorted(set(NETWORKS) - {"Informer"}, key=str.lower)
# A multivariate window holds several series, and neuralforecast takes seconds for a step of TimesNet.
SIZES = dict.fromkeys((*MULTIVARIATE, "TimesNet"), (2, 32))


def run() -> Iterator[str]:
    yield header("Model", "Forward, small", "Forward, large", "Training step, small", "Training step, large")
    duels = []
    for model in MODELS:
        works = [Work(model, size, training=mode) for mode in (False, True) for size in SIZES.get(model, (8, 256))]
        line = [model_duel(work, seconds=0.5) for work in works]
        duels += line
        yield row(model, *(each.cell(1) for each in line))
    yield "\n" + summary("Forward passes and training steps", duels, least=1, mean=2)
