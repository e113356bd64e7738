"""DLinear (Zeng et al., 2023)."""

import jax
from flax import nnx

from chronax.layers import Linear, SeriesDecomposition
from chronax.layers.options import at_least
from chronax.models.base import ForecastModel
from chronax.models.inputs import read
from chronax.models.windows import Windows


class DLinear(ForecastModel):
    """One linear map of a window's trend plus another of what is left. `Windows` -> `[B, h, outputs]`."""

    def __init__(
        self, h: int, input_size: int, *, outputs: int = 1, moving_avg_window: int = 25, rngs: nnx.Rngs
    ) -> None:
        at_least(1, h=h, input_size=input_size, outputs=outputs)
        self.h, self.input_size, self.outputs = h, input_size, outputs
        self.decomp = SeriesDecomposition(moving_avg_window)
        self.linear_trend = Linear(input_size, h * outputs, rngs=rngs)
        self.linear_season = Linear(input_size, h * outputs, rngs=rngs)

    def __call__(self, windows: Windows) -> jax.Array:
        season, trend = self.decomp(read(windows, "insample_y", None, self.input_size, 1)[..., 0])
        return (self.linear_trend(trend) + self.linear_season(season)).reshape(-1, self.h, self.outputs)
