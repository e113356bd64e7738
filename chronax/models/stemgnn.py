"""StemGNN (Cao et al., 2020): learns a graph of the series, and filters the window in that graph's spectrum."""

import math

import jax
import jax.numpy as jnp
from flax import nnx

from chronax.layers import GRU, Dropout, Linear
from chronax.layers.activation_layers import Activation, leaky_relu
from chronax.layers.dot_product import softmax
from chronax.layers.fourier import dft_matrix, inverse_dft_matrix
from chronax.layers.initializers import Normal, Uniform
from chronax.layers.options import at_least
from chronax.models.per_series import PerSeriesModel
from chronax.models.sized import Inputs

ORDERS = 4  # of the graph's polynomials


def graph_polynomials(edges: jax.Array) -> jax.Array:
    """`[4, N, N]`: Chebyshev's recursion on the normalised Laplacian L of `edges: [N, N]`, started from 0 and L."""
    degree = edges.sum(1)
    # Dropout can take all of a series' edges. The root then gets no slope, where its true one is infinite.
    scale = 1 / (jnp.sqrt(jnp.where(degree == 0, 0, degree)) + 1e-7)
    laplacian = scale[:, None] * (jnp.diag(degree) - (edges + edges.T) / 2) * scale
    terms = [jnp.zeros_like(laplacian), laplacian]
    while len(terms) < ORDERS:
        terms.append(2 * laplacian @ terms[-1] - terms[-2])
    return jnp.stack(terms)


class GLU(nnx.Module):
    """left(x) · sigmoid(right(x))."""

    def __init__(self, in_features: int, out_features: int, *, rngs: nnx.Rngs) -> None:
        self.linear_left = Linear(in_features, out_features, rngs=rngs)
        self.linear_right = Linear(in_features, out_features, rngs=rngs)

    def __call__(self, x: jax.Array) -> jax.Array:
        return self.linear_left(x) * jax.nn.sigmoid(self.linear_right(x))


class SpectralBlock(nnx.Module):
    """`x: [B, N, L]` and the graph's polynomials -> a forecast and, with `backcast`, the next block's input.

    The Fourier transform runs over the four orders of the polynomials. Its real and imaginary parts each pass through
    three gated layers. Without `backcast`, `backcast_short_cut` is never called, but saved models hold it.
    """

    def __init__(self, length: int, multi_layer: int, *, backcast: bool, rngs: nnx.Rngs) -> None:
        width = length * multi_layer
        self.GLUs = nnx.List(GLU(ORDERS * size, ORDERS * width, rngs=rngs) for size in [length] * 2 + [width] * 4)
        init = Normal(math.sqrt(2 / (1 + ORDERS)) / width)
        self.weight = nnx.Param(init(rngs.params(), (ORDERS, width, width)))
        self.forecast = Linear(width, width, rngs=rngs)
        self.forecast_result = Linear(width, length, rngs=rngs)
        self.backcast = Linear(width, length, rngs=rngs) if backcast else None
        self.backcast_short_cut = Linear(length, length, rngs=rngs)

    def __call__(self, x: jax.Array, polynomials: jax.Array) -> tuple[jax.Array, jax.Array | None]:
        filtered = self._in_spectrum(jnp.einsum("knm,bml->bnkl", polynomials, x))
        hidden = jnp.einsum("bnkw,kwv->bnv", filtered, self.weight[...])
        forecast = self.forecast_result(jax.nn.sigmoid(self.forecast(hidden)))
        if self.backcast is None:
            return forecast, None
        return forecast, jax.nn.sigmoid(self.backcast(hidden) - self.backcast_short_cut(x))

    def _in_spectrum(self, x: jax.Array) -> jax.Array:
        """`[B, N, 4, L]` -> `[B, N, 4, width]`. The inverse transform is that of a real signal."""
        real, imaginary = jax.lax.collapse(
            jnp.einsum("zfk,bnkl->zbnfl", dft_matrix(ORDERS, range(ORDERS), x.dtype), x), 3
        )
        for layer in range(0, len(self.GLUs), 2):
            real, imaginary = self.GLUs[layer](real), self.GLUs[layer + 1](imaginary)
        kept = ORDERS // 2 + 1
        spectrum = jnp.stack([real, imaginary]).reshape(2, *x.shape[:3], -1)[..., :kept, :]
        return jnp.einsum("zfk,zbnfw->bnkw", inverse_dft_matrix(ORDERS, range(kept), x.dtype), spectrum)


class StemGNN(PerSeriesModel):
    """Two spectral blocks and an MLP along time. `PerSeriesModel` describes the output.

    The graph is a mean over the batch, so a window's forecast depends on the other windows.
    """

    mixes_windows = True

    def __init__(
        self,
        h: int,
        input_size: int,
        *,
        n_series: int,
        outputs: int = 1,
        output_order: str = "series",
        n_stacks: int = 2,
        multi_layer: int = 5,
        dropout_rate: float = 0.5,
        leaky_rate: float = 0.2,
        dialect: str = "default",
        rngs: nnx.Rngs,
    ) -> None:
        super().__init__(h, input_size, outputs, n_series, output_order, dialect, use_norm=False)
        at_least(1, multi_layer=multi_layer)
        if n_stacks != 2:
            raise ValueError(f"StemGNN has two blocks, so n_stacks must be 2, got {n_stacks}.")
        self.leaky_rate = leaky_rate
        self.GRU = GRU(input_size, n_series, rngs=rngs)
        init = Uniform(1.414 * math.sqrt(6 / (n_series + 1)))
        self.weight_key, self.weight_query = (nnx.Param(init(rngs.params(), (n_series, 1))) for _ in range(2))
        self.dropout = Dropout(dropout_rate, rngs=rngs)
        self.stock_block = nnx.List(
            SpectralBlock(input_size, multi_layer, backcast=first, rngs=rngs) for first in (True, False)
        )
        self.fc = nnx.Sequential(
            Linear(input_size, input_size, rngs=rngs),
            Activation("LeakyReLU"),
            Linear(input_size, h * outputs, rngs=rngs),
        )

    def _forecast(self, inputs: Inputs) -> jax.Array:
        x = inputs.y.mT
        polynomials = graph_polynomials(self._edges(x))
        first, backcast = self.stock_block[0](x, polynomials)
        assert backcast is not None
        second, _ = self.stock_block[1](backcast, polynomials)
        return self.fc(first + second).mT

    def _edges(self, x: jax.Array) -> jax.Array:
        """`[N, N]`: attention between the units of a GRU that reads the series of `[B, N, L]` in turn."""
        units = self.GRU(x)[0].mT
        scores = units @ self.weight_key[...] + (units @ self.weight_query[...]).mT
        return self.dropout(softmax(leaky_relu(scores, self.leaky_rate))).mean(0)
