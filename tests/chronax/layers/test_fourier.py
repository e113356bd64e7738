import jax
import numpy as np
import pytest

from chronax.layers.fourier import dft_matrix, inverse_dft_matrix


@pytest.mark.parametrize("length", [1, 6, 7])
def test_the_matrices_are_rfft_and_irfft(length):
    frequencies, rng = range(length // 2 + 1), np.random.default_rng(0)
    with jax.enable_x64():
        forward, inverse = (np.asarray(make(length, frequencies, float)) for make in (dft_matrix, inverse_dft_matrix))
    signal, spectrum = rng.normal(size=length), rng.normal(size=(2, len(frequencies)))
    np.testing.assert_allclose([1, 1j] @ (forward @ signal), np.fft.rfft(signal), atol=1e-14)
    np.testing.assert_allclose(np.tensordot(spectrum, inverse), np.fft.irfft([1, 1j] @ spectrum, length), atol=1e-14)
