"""Small folders, trained for one test."""

import itertools
import warnings

import numpy as np
import pandas as pd
import pytest


@pytest.fixture
def train(nf, tmp_path):
    """`nf.fit`'s arguments -> the saved folder and the fitted `NeuralForecast`."""
    numbers = itertools.count()

    def run(*arguments, save_dataset=True, **options):
        fitted, folder = nf.fit(*arguments, **options), tmp_path / f"model{next(numbers)}"
        with warnings.catch_warnings(action="ignore"):
            fitted.save(str(folder), save_dataset=save_dataset)
        return folder, fitted

    return run


@pytest.fixture
def counts():
    """Two daily series of counts, of 30 and 24 rows, whose levels are far apart."""
    rng, lengths = np.random.default_rng(0), [30, 24]
    times = np.concatenate([pd.date_range(end="2024-03-01", periods=length) for length in lengths])
    y = rng.poisson(np.repeat([6, 200], lengths)).astype(float)
    return pd.DataFrame({"unique_id": np.repeat(["a", "b"], lengths), "ds": times, "y": y})
