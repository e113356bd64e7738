"""What a user does with a saved Informer, on few series and on many."""

import tempfile
from collections.abc import Iterator
from functools import partial
from pathlib import Path

from neuralforecast import NeuralForecast
from neuralforecast.models import Informer
from neuralforecast.utils import generate_series

import chronax
from benchmarks.predict import QUIET
from benchmarks.processes import python
from benchmarks.rivals import HORIZON
from benchmarks.tables import header, row
from benchmarks.timing import duration, seconds_of
from chronax_reference.neuralforecast import isolated

_series = partial(generate_series, min_length=150, max_length=150)


def run() -> Iterator[str]:
    yield header("Call", "Time")
    with isolated(), tempfile.TemporaryDirectory() as folder:
        for width in (1024, 32):
            model = Informer(HORIZON, 96, hidden_size=width, max_steps=1, windows_batch_size=8, **QUIET)
            trained = NeuralForecast([model], freq="D")
            trained.fit(_series(4))
            trained.save(saved := f"{folder}/{width}")
            yield row(f"`chronax.load`, width {width:,}", duration(seconds_of(partial(chronax.load, saved))))
        forecaster = chronax.load(saved)
        forecaster.predict(_series(1000))
        for count in (1000, 10_000, 100_000):
            seconds = seconds_of(partial(forecaster.predict, _series(count)))
            yield row(f"`predict`, width 32, {count:,} series, warm", duration(seconds))
        for count in (4, 10_000):
            _series(count).to_csv(file := Path(folder, "data.csv"), index=False)
            outcome = python("-m", "parity", "verify", saved, str(file))
            yield row(f"`parity verify`, width 32, a CSV file of {150 * count:,} rows", duration(outcome.seconds))
