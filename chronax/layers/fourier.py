"""Fourier transforms as matrix products, on real arrays.

A spectrum has a leading axis of two: its real and imaginary parts. That suits layers that read the two apart.
"""

from collections.abc import Sequence

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import DTypeLike


def dft_matrix(length: int, frequencies: Sequence[int], dtype: DTypeLike) -> jax.Array:
    """exp(-2πi·f·t / length) as `[2, F, length]`: a signal's product with it is `rfft` at those frequencies."""
    return jnp.asarray(_waves(length, frequencies), dtype)


def inverse_dft_matrix(length: int, frequencies: Sequence[int], dtype: DTypeLike) -> jax.Array:
    """`[2, F, length]`: summed against a spectrum over the first two axes it is `irfft`, other frequencies being 0."""
    copies = np.where(2 * np.asarray(frequencies) % length == 0, 1, 2)  # 2: it has a mirror image.
    return jnp.asarray(_waves(length, frequencies) * (copies / length)[:, None], dtype)


def _waves(length: int, frequencies: Sequence[int]) -> np.ndarray:
    phase = np.outer(frequencies, np.arange(length)) % length
    angle = 2 * np.pi * phase / length
    return np.stack([np.cos(angle), np.where(2 * phase == length, 0.0, -np.sin(angle))])
