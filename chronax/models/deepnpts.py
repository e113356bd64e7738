"""DeepNPTS (Rangapuram et al., 2023): each forecast is a weighted mean of the window's own values."""

from collections.abc import Callable

import jax
from flax import nnx

from chronax.layers import BatchNorm, Dropout, Linear
from chronax.layers.activations import relu
from chronax.layers.dot_product import softmax
from chronax.layers.options import at_least
from chronax.models.sized import SizedModel, by_step, flattened
from chronax.models.windows import Windows


class DeepNPTS(SizedModel):
    """Univariate windows -> `[B, h, 1]`. An MLP scores every past step for each forecast step."""

    def __init__(
        self,
        h: int,
        input_size: int,
        *,
        futr_exog_size: int = 0,
        hist_exog_size: int = 0,
        stat_exog_size: int = 0,
        outputs: int = 1,
        hidden_size: int = 32,
        batch_norm: bool = True,
        dropout: float = 0.1,
        n_layers: int = 2,
        rngs: nnx.Rngs,
    ) -> None:
        super().__init__(h, input_size, outputs, futr=futr_exog_size, hist=hist_exog_size, stat=stat_exog_size)
        at_least(1, hidden_size=hidden_size, n_layers=n_layers)
        if outputs != 1:
            raise ValueError(f"DeepNPTS makes point forecasts only, so outputs must be 1, got {outputs}.")
        layers: list[Callable[..., jax.Array]] = []
        for depth in range(n_layers):
            layers += [Linear(hidden_size if depth else self.n_values, hidden_size, rngs=rngs), relu]
            if batch_norm:
                layers.append(BatchNorm(hidden_size))
            if dropout:
                layers.append(Dropout(dropout, rngs=rngs))
        self.deepnptsnetwork = nnx.Sequential(*layers, Linear(hidden_size, input_size * h, rngs=rngs))

    def __call__(self, windows: Windows) -> jax.Array:
        y, hist, futr, stat = self._read(windows)
        scores = self.deepnptsnetwork(flattened(by_step(y, futr, hist), stat, self._ahead(futr)))
        return (softmax(scores.reshape(len(y), self.input_size, self.h), 1) * y).sum(1)[..., None]
