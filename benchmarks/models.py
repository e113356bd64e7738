"""The other models' forward passes and training steps, on a small and a large batch."""

from collections.abc import Iterator
from statistics import geometric_mean

from benchmarks.duels import HEADER, model_duel
from benchmarks.rivals import MULTIVARIATE, Work
from benchmarks.tables import against
from chronax import models
from chronax.models.base import ForecastModel

NETWORKS = [
    name for name, value in vars(models).items() if isinstance(value, type) and issubclass(value, ForecastModel)
]
MODELS = sorted(set(NETWORKS) - {"Informer"}, key=str.lower)
# A multivariate window holds several series, and neuralforecast takes seconds for a step of TimesNet.
SIZES = dict.fromkeys((*MULTIVARIATE, "TimesNet"), (2, 32))


def run() -> Iterator[str]:
    yield HEADER
    ratios = []
    for model in MODELS:
        for training in (False, True):
            for windows in SIZES.get(model, (8, 256)):
                ratio, line = model_duel(Work(model, windows, training=training), target=1, seconds=0.6)
                ratios.append(ratio)
                yield line
    yield f"\nGeometric mean of the {len(ratios)} rows: {against(geometric_mean(ratios), 2)}."
