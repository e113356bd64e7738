import jax
import numpy as np
import pytest

from chronax.layers import SeriesDecomposition


@pytest.mark.parametrize(("length", "window"), [(1, 3), (5, 1), (4, 11), (9, 5)])
def test_the_trend_is_the_mean_of_an_edge_padded_window(length, window):
    x = np.random.default_rng(0).normal(size=(2, length, 3)).astype(np.float32)
    padded = np.pad(x, [(0, 0), (window // 2,) * 2, (0, 0)], mode="edge")
    expected = np.lib.stride_tricks.sliding_window_view(padded, window, axis=1).mean(-1)
    rest, trend = jax.jit(SeriesDecomposition(window))(x)
    np.testing.assert_allclose(trend, expected, atol=1e-6)
    np.testing.assert_allclose(rest, x - expected, atol=1e-6)


@pytest.mark.parametrize("window", [-1, 0, 4])
def test_a_window_without_a_centre_is_refused(window):
    with pytest.raises(ValueError, match=f"must be odd and positive.* got {window}"):
        SeriesDecomposition(window)
