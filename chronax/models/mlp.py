"""Multilayer perceptrons that read a whole window as one vector."""

from itertools import pairwise

import jax
import jax.numpy as jnp
from flax import nnx

from chronax.layers import Linear
from chronax.layers.options import at_least
from chronax.models.sized import SizedModel, flattened
from chronax.models.windows import Windows


class Perceptron(SizedModel):
    """Dense layers with ReLU, and then a linear map to every output of every series."""

    def _add_layers(self, num_layers: int, hidden_size: int, rngs: nnx.Rngs) -> None:
        at_least(1, num_layers=num_layers, hidden_size=hidden_size)
        series = self.n_series or 1
        widths = [series * self.n_values] + [hidden_size] * num_layers
        self.mlp = nnx.List(Linear(*pair, rngs=rngs) for pair in pairwise(widths))
        self.out = Linear(hidden_size, self.h * series * self.outputs, rngs=rngs)

    def __call__(self, windows: Windows) -> jax.Array:
        y, hist, futr, stat = self._read(windows)
        if self.n_series and stat is not None:
            stat = jnp.broadcast_to(stat, (len(y), *stat.shape))
        x = flattened(y, hist, futr, stat)
        for layer in self.mlp:
            x = jax.nn.relu(layer(x))
        return self.out(x).reshape(len(x), self.h, -1)


class MLP(Perceptron):
    """Univariate windows -> `[B, h, outputs]`, through `num_layers` hidden layers."""

    def __init__(
        self,
        h: int,
        input_size: int,
        *,
        futr_exog_size: int = 0,
        hist_exog_size: int = 0,
        stat_exog_size: int = 0,
        outputs: int = 1,
        num_layers: int = 2,
        hidden_size: int = 1024,
        rngs: nnx.Rngs,
    ) -> None:
        super().__init__(h, input_size, outputs, futr=futr_exog_size, hist=hist_exog_size, stat=stat_exog_size)
        self._add_layers(num_layers, hidden_size, rngs)


class MLPMultivariate(Perceptron):
    """Multivariate windows -> `[B, h, n_series · outputs]`. It learns whichever order of columns its loss reads."""

    def __init__(
        self,
        h: int,
        input_size: int,
        *,
        n_series: int,
        futr_exog_size: int = 0,
        hist_exog_size: int = 0,
        stat_exog_size: int = 0,
        outputs: int = 1,
        num_layers: int = 2,
        hidden_size: int = 1024,
        rngs: nnx.Rngs,
    ) -> None:
        sizes = {"futr": futr_exog_size, "hist": hist_exog_size, "stat": stat_exog_size}
        super().__init__(h, input_size, outputs, **sizes, n_series=n_series)
        self._add_layers(num_layers, hidden_size, rngs)
