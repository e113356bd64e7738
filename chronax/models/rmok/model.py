"""The gate that weighs the experts, and the model."""

import jax
import jax.numpy as jnp
from flax import nnx

from chronax.layers import Dropout, Linear
from chronax.layers.dot_product import softmax
from chronax.layers.options import at_least
from chronax.layers.revin import RevIN
from chronax.models.per_series import Network, PerSeriesModel
from chronax.models.rmok.experts import JacobiExpert, TaylorExpert, WaveletExpert
from chronax.models.sized import Inputs


class RMoK(PerSeriesModel):
    """Σ softmax(gate(x))[e] · expert e(x), for each normalised series x. `PerSeriesModel` describes the output.

    The four experts are built from powers, Jacobi polynomials, wavelets and straight lines.
    """

    def __init__(
        self,
        h: int,
        input_size: int,
        *,
        n_series: int,
        outputs: int = 1,
        output_order: str = "series",
        taylor_order: int = 3,
        jacobi_degree: int = 6,
        wavelet_function: str = "mexican_hat",
        dropout: float = 0.1,
        revin_affine: bool = True,
        dialect: str = "default",
        rngs: nnx.Rngs,
    ) -> None:
        super().__init__(h, input_size, outputs, n_series, output_order, dialect, use_norm=True)
        at_least(1, taylor_order=taylor_order)
        at_least(0, jacobi_degree=jacobi_degree)
        sizes = input_size, h * outputs
        self.rev = RevIN((1, 1, n_series), affine=revin_affine)
        self.dropout = Dropout(dropout, rngs=rngs)
        self.experts: nnx.List[Network] = nnx.List(
            [
                TaylorExpert(*sizes, taylor_order, rngs=rngs),
                JacobiExpert(*sizes, jacobi_degree, rngs=rngs),
                WaveletExpert(*sizes, wavelet_function, rngs=rngs),
                Linear(*sizes, rngs=rngs),
            ]
        )
        self.gate = Linear(input_size, len(self.experts), rngs=rngs)

    def _normalised(self, network: Network, y: jax.Array) -> jax.Array:
        return self.rev.around(network, y)

    def _forecast(self, inputs: Inputs) -> jax.Array:
        x = jax.lax.collapse(self.dropout(inputs.y).mT, 0, 2)
        forecasts = jnp.stack([expert(x) for expert in self.experts], axis=-1)
        return (forecasts * softmax(self.gate(x))[:, None]).sum(-1).reshape(len(inputs.y), self.n_series, -1).mT
