"""The right values where neuralforecast has a bug, from the mathematics and without a patched reference."""

import jax
import numpy as np
import pytest
from flax import nnx

from chronax import blocking, models
from chronax.models import autoformer
from chronax.models.nbeats.blocks import ExogenousBasis
from chronax.models.stemgnn import graph_polynomials
from chronax.models.timemixer.mixing import FourierDecomposition


def normal(*shape, seed=0):
    return np.random.default_rng(seed).normal(size=shape).astype(np.float32)


@pytest.mark.parametrize(("dialect", "reads_features"), [("default", True), ("neuralforecast", False)])
def test_a_point_forecast_of_tide_depends_on_its_features(dialect, reads_features):
    model = models.TiDE(2, 4, stat_exog_size=1, hidden_size=4, dropout=0, dialect=dialect, rngs=nnx.Rngs(0))
    first, second = model({"insample_y": normal(1, 4, 1).repeat(2, axis=0), "stat_exog": np.float32([[-2], [2]])})
    assert (abs(first - second).max() > 1e-4) == reads_features


@pytest.mark.parametrize(("dialect", "aligns"), [("default", True), ("neuralforecast", False)])
def test_autocorrelation_finds_the_lag_of_an_odd_sequence(dialect, aligns):
    block = autoformer.AutoCorrelation(9, 0.5, autoformer.DIALECTS[dialect])  # one lag
    keys, values = normal(1, 9, 20), normal(1, 9, 20, seed=1)
    assert np.allclose(block(np.roll(keys, 7, axis=1), keys, values), np.roll(values, -7, axis=1)) == aligns


def test_autoformer_mixes_windows_only_in_training():
    model = nnx.eval_shape(lambda: models.Autoformer(4, 16, rngs=nnx.Rngs(0)))
    assert blocking.needs_whole_batch(model)
    model.eval()
    assert not blocking.needs_whole_batch(model)


def test_a_fourier_season_is_the_strongest_wave_of_every_window():
    strong, weak = (size * np.cos(2 * np.pi * cycles * np.arange(15) / 15) for size, cycles in [(3, 4), (1, 2)])
    season, trend = FourierDecomposition(1)(np.tile(np.float32(10 + strong + weak)[:, None], (2, 1, 3)))
    np.testing.assert_allclose(season, np.broadcast_to(strong[:, None], season.shape), atol=1e-5)
    np.testing.assert_allclose(trend, np.broadcast_to(10 + weak[:, None], trend.shape), atol=1e-5)


@pytest.mark.parametrize(("dialect", "repeats"), [("default", True), ("neuralforecast", False)])
def test_timemixer_keeps_its_convolution(dialect, repeats):
    options = {"n_series": 2, "d_model": 2, "e_layers": 0, "down_sampling_method": "conv", "dialect": dialect}
    model = models.TimeMixer(2, 4, **options, rngs=nnx.Rngs(0))
    model.eval()
    windows = {"insample_y": normal(1, 4, 2)}
    assert np.array_equal(*nnx.jit(lambda model: (model(windows), model(windows)))(model)) == repeats


def test_an_exogenous_backcast_runs_from_the_newest_step():
    futr = np.float32([[[1], [2], [3], [4], [5]]])
    backcast, forecast = ExogenousBasis(3, 2, 1, oldest_first=False)(np.float32([[10, 1]]), futr, None)
    assert (backcast.tolist(), forecast.tolist()) == ([[3, 2, 1]], [[[40], [50]]])


def test_a_series_with_no_edges_leaves_the_gradient_finite():
    gradient = jax.grad(lambda edges: graph_polynomials(edges)[1].sum())(np.float32([[0, 0], [0.5, 0.5]]))
    assert np.isfinite(gradient).all()
