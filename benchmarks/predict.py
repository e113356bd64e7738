"""A saved Informer's `predict`, from a data frame to a data frame."""

import tempfile
from collections.abc import Iterator

from neuralforecast import NeuralForecast
from neuralforecast.models import Informer
from neuralforecast.utils import generate_series

import chronax
from benchmarks.duels import HEADER, duel
from benchmarks.rivals import HORIZON
from chronax_reference.neuralforecast import isolated

SERIES = 1024
QUIET = {"logger": False, "enable_progress_bar": False, "enable_model_summary": False, "enable_checkpointing": False}


def run() -> Iterator[str]:
    df = generate_series(SERIES, min_length=200, max_length=200)
    with isolated(), tempfile.TemporaryDirectory() as folder:
        theirs = NeuralForecast([Informer(HORIZON, 96, max_steps=1, windows_batch_size=8, **QUIET)], freq="D")
        theirs.fit(df)
        theirs.save(folder, overwrite=True)
        ours = chronax.load(folder)
        title = f"Informer `predict`, {SERIES:,} series"
        _, line = duel(title, lambda: theirs.predict(df), lambda: ours.predict(df), target=3, seconds=8)
    yield HEADER
    yield line
