"""A 2-D convolution over a sequence folded into rows, whose width is known only at run time.

Folding T steps at period p gives ceil(T / p) rows of p cells. Lay the rows end to end with a gap of zeros after each,
and the 2-D convolution becomes a circular 1-D one with a sparse kernel. The period then decides only *where* cells and
taps lie on a ring of fixed length N, so no shape depends on it. The 1-D convolution is a product of spectra.

N is the longest ring that any period needs: at most about 2.5·T + 55 for an 11 x 11 kernel. With C channels in and out,
a window costs 1.5·N·C·(C + 2·T) multiplications a period, against T·C²·121 tap by tap. The kernel's spectrum costs as
much as four windows would tap by tap, whatever the batch.
"""

import math

import jax
import jax.numpy as jnp
import numpy as np


def periods_of(length: int) -> np.ndarray:
    """Every period that a frequency of a sequence of `length` steps rounds down to."""
    return length // np.arange(1, length // 2 + 1)


def folded_size(length: int) -> int:
    """The most cells, padding included, that folding `length` steps can give."""
    periods = periods_of(length)
    return int((-(-length // periods) * periods).max())


def folded_convolution(x: jax.Array, kernel: jax.Array, periods: jax.Array, length: int, cells: int) -> jax.Array:
    """Folds each x[k] at `periods[k]`, convolves it with zero padding, and returns the first `cells` cells.

    x is `[K, n, B, C]`: the first n cells, row by row, of the foldings of `length` steps. Later cells count as zero,
    and cells beyond a folding's last row are ignored on the way in and meaningless on the way out. `kernel` is
    `[S, S, C, D]` for an odd S, each period is one of `periods_of(length)`, and the result is `[K, cells, B, D]`.
    """
    reach = len(kernel) // 2
    ring = max(math.prod(_grid(length, period, reach)) for period in periods_of(length).tolist())
    signal_waves, kernel_waves, inverse_waves = (jnp.asarray(waves, x.dtype) for waves in _waves(ring))
    frequencies = jnp.arange(ring // 2 + 1)
    repeats = jnp.where(2 * frequencies % ring == 0, 1, 2)[:, None].astype(x.dtype)
    down, right = jnp.indices(kernel.shape[:2]).reshape(2, -1) - reach
    taps = kernel.reshape(-1, *kernel.shape[2:])

    def at(waves: jax.Array, places: jax.Array) -> jax.Array:
        return waves[:, frequencies[:, None] * places % ring]

    def convolve(item: tuple[jax.Array, jax.Array]) -> jax.Array:
        signal, period = item
        rows = -(-length // period)
        stride = period + jnp.minimum(reach, period - 1)
        row, column = jnp.divmod(jnp.arange(max(len(signal), cells)), period)
        places = row * stride + column
        # A tap that reaches past the whole folding meets only padding. Dropping it is what keeps the gaps short.
        within = (abs(down) < rows) & (abs(right) < period)
        to_signal = jnp.where(row < rows, at(signal_waves, places), 0)[..., : len(signal)]
        to_kernel = jnp.where(within, at(kernel_waves, -(down * stride + right)), 0)
        back = at(inverse_waves, places[:cells]) * repeats
        product = jnp.tensordot(to_signal, signal, 1) @ jnp.tensordot(to_kernel, taps, 1)
        return jnp.tensordot(jnp.moveaxis(back, 2, 0), product, 2)

    return jax.lax.map(convolve, (x, periods))


def _grid(length: int, period: int, reach: int) -> tuple[int, int]:
    """The rows and columns of a folding, with the gaps that keep taps from wrapping round."""
    rows = -(-length // period)
    return rows + min(reach, rows - 1), period + min(reach, period - 1)


def _waves(ring: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """One turn of the signal's, the kernel's and the inverse transform, each `[3, ring]`.

    They are combined so that three real products make a complex one, with no step in between:
    (a + ib)(c + id) = [(a + b)c - b(c + d)] + i[(a + b)c + a(d - c)].
    """
    wave = np.exp(-2j * np.pi * np.arange(ring) / ring)
    re, im = wave.real, wave.imag
    return np.stack([re + im, re, im]), np.stack([re, im - re, re + im]), np.stack([re + im, im, -re]) / ring
