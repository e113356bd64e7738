"""What the losses that forecast a whole distribution share."""

import enum
from collections.abc import Hashable, Mapping, Sequence
from typing import Any

import jax
import numpy as np

from chronax.forecasting.losses.base import Loss
from chronax.forecasting.scalers import Scaling

_HALVINGS = 44  # float32 cannot tell the ends of the bracket apart after these


class Unit(enum.Enum):
    """What becomes of a parameter when its variable y is replaced by shift + scale · y."""

    LOCATION = enum.auto()  # the same as of y
    SPREAD = enum.auto()  # it is multiplied by the scale
    NONE = enum.auto()  # nothing


class Distribution(Loss):
    """The negative log-likelihood. A forecast is the distribution's parameters `[..., P]`, in the order of `units`.

    `mean` takes NumPy's arrays or JAX's. The other summaries take NumPy's, in float64.
    """

    order = "parameter"
    counts = False  # whether its values are whole numbers

    @property
    def units(self) -> Mapping[str, Unit]:
        """Each parameter's name, as in neuralforecast's columns, and its unit."""
        raise NotImplementedError

    @property
    def parameter_names(self) -> tuple[str, ...]:
        return tuple(self.units)

    @property
    def width(self) -> int:
        return len(self.units)

    @property
    def meaning(self) -> Hashable:
        return type(self).__name__, self.parameter_names

    def parameters(self, raw: jax.Array, scaling: Scaling) -> jax.Array:
        """From the outputs `[..., Q]` for a scaled window, the parameters for the window before it was scaled."""
        raise NotImplementedError

    def each(self, y: jax.Array, forecast: jax.Array) -> jax.Array:
        return -self.log_density(y, forecast)

    def log_density(self, y: jax.Array, parameters: jax.Array) -> jax.Array:
        raise NotImplementedError

    def is_valid(self, parameters: np.ndarray) -> np.ndarray:
        """`[..., P]` -> `[...]`: whether there is such a distribution."""
        return np.asarray(np.isfinite(parameters).all(-1))

    def mean(self, parameters: Any) -> Any:
        raise NotImplementedError

    def variance(self, parameters: np.ndarray) -> np.ndarray:
        raise NotImplementedError

    def cdf(self, y: np.ndarray, parameters: np.ndarray) -> np.ndarray:
        raise NotImplementedError

    def quantiles(self, levels: Sequence[float], parameters: np.ndarray, seed: int) -> list[np.ndarray]:
        """For each level, `[..., P]` -> `[...]`. Only a distribution with no exact quantile reads `seed`."""
        return [self.quantile(level, parameters) for level in levels]

    def quantile(self, level: float, parameters: np.ndarray) -> np.ndarray:
        """The least value at which the cdf reaches `level`, by bisection between Cantelli's bounds."""
        mean, deviation, odds = self.mean(parameters), np.sqrt(self.variance(parameters)), (level / (1 - level)) ** 0.5
        low, high = mean - deviation / odds, mean + deviation * odds
        if self.counts:
            low, high = np.maximum(np.floor(low) - 1, -1), np.ceil(high)
        for _ in range(int(np.log2((high - low).max())) + 1 if self.counts else _HALVINGS):
            middle = np.ceil((low + high) / 2) if self.counts else (low + high) / 2
            reached = self.cdf(middle, parameters) >= level
            low, high = np.where(reached, low, middle), np.where(reached, middle, high)
        return high
