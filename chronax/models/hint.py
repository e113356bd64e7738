"""HINT (Olivares et al., 2023): makes the forecasts of a hierarchy of series add up."""

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx
from numpy.typing import ArrayLike

from chronax.layers.options import choose


def _bottom_up(summing: np.ndarray) -> np.ndarray:
    return np.eye(len(summing))[-summing.shape[1] :]


def _least_squares(summing: np.ndarray, variances: np.ndarray | float) -> np.ndarray:
    weighted = summing.T / variances
    return np.linalg.solve(weighted @ summing, weighted)


# Each gives P, which maps the forecasts of all the series to those of the bottom ones.
RECONCILIATIONS = {
    "BottomUp": _bottom_up,
    "MinTraceOLS": lambda summing: _least_squares(summing, 1.0),
    "MinTraceWLS": lambda summing: _least_squares(summing, summing.sum(1)),
    "Identity": None,
}


class HINT(nnx.Module):
    """Turns samples of each series' own forecast into samples of the whole hierarchy, in which the sums hold.

    It has no weights. `chronax.forecasting.hierarchy.reconcile` applies it to a loaded model.

    Args:
        S: `[N, bottom]`, where `S[n, b]` is how much of the bottom series b the series n holds. The bottom series come
            last, so S ends in an identity matrix.
        reconciliation: "BottomUp" sums the bottom series. "MinTraceOLS" takes the nearest values that add up, and
            "MinTraceWLS" does so with a variance for each series equal to its row's sum. "Identity" changes nothing.
    """

    def __init__(self, S: ArrayLike, reconciliation: str, *, rngs: nnx.Rngs) -> None:
        summing, to_bottom = np.asarray(S, np.float64), choose("reconciliation", reconciliation, RECONCILIATIONS)
        if summing.ndim != 2 or not np.array_equal(summing[-summing.shape[1] :], np.eye(summing.shape[1])):
            raise ValueError(
                f"S must be [series, bottom series] and end in an identity matrix, got {summing.shape}. "
                "Put the rows of the sums first, and those of the bottom series last."
            )
        if not (summing.sum(1) > 0).all():
            raise ValueError(f"Each row of S must have a positive sum, but row {summing.sum(1).argmin()} has not.")
        self.n_series = len(summing)
        self.projection = None if to_bottom is None else summing @ to_bottom(summing)
        self.rngs = rngs["sample"].fork()

    def __call__(self, samples: jax.Array) -> jax.Array:
        """`[N, ..., K]` to the same: K draws with replacement from each row, and then S·P over the series."""
        if samples.ndim < 2 or len(samples) != self.n_series:
            raise ValueError(f"S has {self.n_series} rows, so it needs as many series, got samples of {samples.shape}.")
        if self.projection is None:
            return samples
        drawn = jnp.take_along_axis(samples, jax.random.randint(self.rngs(), samples.shape, 0, samples.shape[-1]), -1)
        return jnp.tensordot(jnp.asarray(self.projection, samples.dtype), drawn, 1, precision="highest")

    def forecast(self, samples: jax.Array, quantiles: ArrayLike) -> jax.Array:
        """`[N, ..., 1 + Q]`: the mean and the `quantiles` of the reconciled samples."""
        coherent = self(samples)
        levels = jnp.asarray(np.asarray(quantiles), coherent.dtype)
        return jnp.stack([coherent.mean(-1), *jnp.quantile(coherent, levels, axis=-1)], axis=-1)
