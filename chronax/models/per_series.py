"""What multivariate models share if they make each series' outputs from that series' own values or token."""

from collections.abc import Callable, Sequence

import jax

from chronax.layers.revin import window_statistics
from chronax.models.base import Options
from chronax.models.columns import SCRAMBLED, columns, writes_by_series
from chronax.models.sized import Inputs, SizedModel
from chronax.models.windows import Windows

Network = Callable[[jax.Array], jax.Array]


class PerSeriesModel(SizedModel):
    """Multivariate windows -> `[B, h, n_series · outputs]`. A subclass supplies `_forecast`.

    With `use_norm`, the network sees each series standardised over its window, and its forecast is scaled back.

    `output_order` is how the loss reads the columns: "series" for quantiles and mixtures, "parameter" for a
    distribution. The "neuralforecast" dialect writes the columns in parameter order whatever the loss.
    """

    n_series: int

    def __init__(
        self,
        h: int,
        input_size: int,
        outputs: int,
        n_series: int,
        output_order: str,
        dialect: str,
        *,
        use_norm: bool,
        futr: int = 0,
        hist: int = 0,
        stat: int = 0,
    ) -> None:
        super().__init__(h, input_size, outputs, futr=futr, hist=hist, stat=stat, n_series=n_series)
        self.use_norm = use_norm
        self.by_series = writes_by_series(output_order, dialect)

    @classmethod
    def upstream_bugs(cls, options: Options) -> Sequence[str]:
        return [SCRAMBLED]

    def __call__(self, windows: Windows) -> jax.Array:
        inputs = self._read(windows)

        def network(y: jax.Array) -> jax.Array:
            return self._forecast(inputs._replace(y=y))

        forecast = self._normalised(network, inputs.y) if self.use_norm else network(inputs.y)
        return columns(forecast, self.h, by_series=self.by_series)

    def _forecast(self, inputs: Inputs) -> jax.Array:
        """`[B, h · outputs, N]`."""
        raise NotImplementedError

    def _normalised(self, network: Network, y: jax.Array) -> jax.Array:
        statistics = window_statistics(y)
        return statistics.restore(network(statistics.remove(y)))
