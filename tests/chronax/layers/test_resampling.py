import jax
import numpy as np
import pytest
import torch
from torch.nn.functional import interpolate

from chronax.layers.resampling import GroupMax, GroupMean, cubic_weights, linear_weights, nearest_weights


@pytest.mark.parametrize(("knots", "steps"), [(1, 1), (1, 5), (2, 7), (6, 6), (6, 24), (2, 82), (24, 74)])
def test_weights_are_torchs(knots, steps):
    eye = torch.eye(knots, dtype=torch.float64)[None]
    np.testing.assert_array_equal(nearest_weights(knots, steps), interpolate(eye, steps)[0])
    np.testing.assert_array_equal(nearest_weights(knots, steps, np.float32), interpolate(eye.float(), steps)[0])
    np.testing.assert_allclose(linear_weights(knots, steps), interpolate(eye, steps, mode="linear")[0], atol=1e-13)
    cubic = interpolate(eye[:, :, None], (1, steps), mode="bicubic")[0, :, 0]
    np.testing.assert_allclose(cubic_weights(knots, steps), cubic, atol=1e-13)


def test_the_last_group_may_be_short():
    x = np.float32([-1, -5, -3, -4, -8]).reshape(1, 5, 1)
    assert jax.jit(GroupMax(3))(x).ravel().tolist() == [-1, -4]
    assert jax.jit(GroupMean(3))(x).ravel().tolist() == [-3, -6]


def test_the_first_of_equal_maxima_takes_the_gradient():
    gradient = jax.jit(jax.grad(lambda x: GroupMax(3)(x).sum()))(np.float32([1, 2, 2]).reshape(1, 3, 1))
    assert gradient.ravel().tolist() == [0, 1, 0]


def test_a_maximum_keeps_nan():
    assert np.isnan(jax.jit(GroupMax(2))(np.float32([np.nan, 1, 1, np.nan]).reshape(1, 4, 1))).all()
