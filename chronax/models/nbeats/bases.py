"""The curves that a block's coefficients multiply. Each function gives `[curves, steps]`."""

import math
from collections.abc import Callable

import jax
import numpy as np
import scipy  # it loads a submodule on first use, and these take long
from numpy.polynomial import chebyshev, legendre

from chronax.layers.options import choose


def trend_curves(family: str, degree: int, steps: int) -> jax.Array:
    """`degree + 1` slow curves of the named family."""
    curves, least = choose("basis", family, _FAMILIES)
    if degree < least:
        raise ValueError(f"n_basis must be at least {least} for the {family} basis, got {degree}.")
    return _rounded(lambda: curves(degree, steps), degree + 1, steps)


def seasonal_curves(harmonics: int, h: int, time: range) -> jax.Array:
    """Cosines, then sines, at `time`: a constant, and from 1 to under h / 2 cycles a horizon by 1 / `harmonics`."""
    multiples = range(harmonics, math.ceil(harmonics * h / 2))

    def waves() -> np.ndarray:
        phase = 2 * np.pi * np.outer([0, *multiples], time) / (harmonics * h)
        return np.vstack([np.cos(phase), np.sin(phase)])

    return _rounded(waves, 2 * (1 + len(multiples)), len(time))


def _rounded(curves: Callable[[], np.ndarray], *shape: int) -> jax.Array:
    """NumPy's float64 `curves()` in float32. It is a callback so that a model built abstractly allocates nothing."""
    return jax.pure_callback(lambda: curves().astype(np.float32), jax.ShapeDtypeStruct(shape, np.float32))


def _powers(degree: int, steps: int) -> np.ndarray:
    return np.vander(np.arange(steps) / steps, degree + 1, increasing=True).T


def _legendre(degree: int, steps: int) -> np.ndarray:
    return legendre.legvander(np.linspace(-1, 1, steps), degree).T


def _chebyshev(degree: int, steps: int) -> np.ndarray:
    return chebyshev.chebvander(np.linspace(-1, 1, steps), degree).T


def _ramps(degree: int, steps: int) -> np.ndarray:
    """Ramps that start at even intervals. The last starts at the end, so it is zero."""
    starts = np.arange(1, degree + 2) / (degree + 1)
    return (np.linspace(0, 1, steps) - starts[:, None]).clip(0)


def _hats(degree: int, steps: int) -> np.ndarray:
    """Triangles that peak at even intervals, the two ends included."""
    return (1 - np.abs(np.linspace(0, degree, steps) - np.arange(degree + 1)[:, None])).clip(0)


def _inner_hats(degree: int, steps: int) -> np.ndarray:
    """A zero curve, then the triangles that peak between the ends."""
    return np.vstack([np.zeros(steps), _hats(degree + 1, steps)[1:-1]])


def _splines(degree: int, steps: int) -> np.ndarray:
    """Clamped cubic B-splines on even knots."""
    knots = np.pad(np.linspace(0, 1, degree - 1), 3, mode="edge")
    return scipy.interpolate.BSpline.design_matrix(np.linspace(0, 1, steps), knots, 3).toarray().T


# name -> (curves, the least degree that they are defined for)
_FAMILIES = {
    "polynomial": (_powers, 0),
    "legendre": (_legendre, 0),
    "chebyshev": (_chebyshev, 0),
    "changepoint": (_ramps, 0),
    "linear_hat": (_hats, 1),
    "piecewise_linear": (_inner_hats, 0),
    "spline": (_splines, 3),
}
