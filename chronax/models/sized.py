"""A model that knows the sizes of its inputs, and the two ways in which models join those inputs."""

from typing import NamedTuple

import jax
import jax.numpy as jnp

from chronax.layers.options import at_least
from chronax.models.base import ForecastModel
from chronax.models.inputs import exogenous, read
from chronax.models.windows import Windows


class Inputs(NamedTuple):
    """The target and the historic, future and static features, shaped as in `Windows`. An unused kind is `None`."""

    y: jax.Array
    hist: jax.Array | None
    futr: jax.Array | None
    stat: jax.Array | None


class SizedModel(ForecastModel):
    """`futr`, `hist` and `stat` count the features of each kind. With `n_series`, the model is multivariate."""

    def __init__(
        self,
        h: int,
        input_size: int,
        outputs: int,
        *,
        futr: int = 0,
        hist: int = 0,
        stat: int = 0,
        n_series: int | None = None,
    ) -> None:
        at_least(1, h=h, input_size=input_size, outputs=outputs, n_series=1 if n_series is None else n_series)
        at_least(0, futr_exog_size=futr, hist_exog_size=hist, stat_exog_size=stat)
        self.h, self.input_size, self.outputs, self.n_series = h, input_size, outputs, n_series
        self.futr_exog_size, self.hist_exog_size, self.stat_exog_size = futr, hist, stat

    @property
    def n_features(self) -> int:
        """How many values a series has at one step of the past."""
        return 1 + self.hist_exog_size + self.futr_exog_size + self.stat_exog_size

    @property
    def n_values(self) -> int:
        """How many values a series has in a whole window."""
        timed = self.input_size * (1 + self.hist_exog_size) + (self.input_size + self.h) * self.futr_exog_size
        return timed + self.stat_exog_size

    def _read(self, windows: Windows) -> Inputs:
        y = read(windows, "insample_y", None, self.input_size, self.n_series or 1)

        def timed(key: str, steps: int, size: int) -> jax.Array | None:
            return exogenous(windows, key, len(y), *((size, steps, self.n_series) if self.n_series else (steps, size)))

        return Inputs(
            y,
            timed("hist_exog", self.input_size, self.hist_exog_size),
            timed("futr_exog", self.input_size + self.h, self.futr_exog_size),
            exogenous(windows, "stat_exog", self.n_series or len(y), self.stat_exog_size),
        )

    def _ahead(self, futr: jax.Array | None) -> jax.Array | None:
        """The h steps of `[B, L + h, F]` that are to be forecast."""
        return None if futr is None else futr[:, self.input_size :]


def flattened(*parts: jax.Array | None) -> jax.Array:
    """All the values of each window in one row: `[B, ...]` each -> `[B, values]`."""
    return jnp.concatenate([jax.lax.collapse(part, 1) for part in parts if part is not None], axis=1)


def by_step(first: jax.Array, *others: jax.Array | None) -> jax.Array:
    """`first: [B, T, C]` with the others as further channels. A longer one is cut to T, and a `[B, S]` is repeated."""
    steps = first.shape[1]
    rest = [x[:, :steps] if x.ndim == 3 else x[:, None].repeat(steps, axis=1) for x in others if x is not None]
    return jnp.concatenate([first, *rest], axis=-1)
