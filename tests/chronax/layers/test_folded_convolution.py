import jax
import numpy as np
import pytest
import torch

from chronax.layers.folded_convolution import folded_convolution, folded_size, periods_of


@pytest.mark.parametrize(("length", "size"), [(2, 3), (7, 1), (13, 5), (36, 11)])
def test_it_is_a_2d_convolution_at_every_period(length, size):
    periods, cells, rng = np.unique(periods_of(length)), folded_size(length), np.random.default_rng(0)
    x, kernel = rng.normal(size=(len(periods), cells, 2, 3)), rng.normal(size=(size, size, 3, 4))
    with jax.enable_x64():
        results = np.asarray(jax.jit(folded_convolution, static_argnums=(3, 4))(x, kernel, periods, length, cells))
    for signal, result, period in zip(x, results, periods, strict=True):
        used = -(-length // period) * period
        image = torch.tensor(signal[:used]).unflatten(0, (-1, period)).permute(2, 3, 0, 1)
        wanted = torch.conv2d(image, torch.tensor(kernel).permute(3, 2, 0, 1), padding="same")
        np.testing.assert_allclose(result[:used], wanted.permute(2, 3, 0, 1).flatten(0, 1), rtol=0, atol=1e-12)
