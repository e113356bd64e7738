"""TimesNet (Wu et al., 2023): folds a sequence into rows at its strongest periods, and convolves it as an image.

The periods come from the data, so an image's shape is unknown when the model is compiled. Images therefore stay flat,
as `[K, cells, B, C]` for K periods, and `chronax.layers.folded_convolution` convolves them.
"""

import math
from collections.abc import Callable

import jax
import jax.numpy as jnp
from flax import nnx

from chronax.layers import LayerNorm, Linear
from chronax.layers.activations import gelu
from chronax.layers.embeddings import DataEmbedding
from chronax.layers.folded_convolution import folded_convolution, folded_size
from chronax.layers.initializers import Normal
from chronax.layers.options import at_least
from chronax.models.base import ForecastModel
from chronax.models.inputs import exogenous, read
from chronax.models.windows import Windows


def strongest_periods(x: jax.Array, count: int) -> tuple[jax.Array, jax.Array]:
    """The `count` periods of `[B, T, C]` with the most amplitude over the batch, and each window's amplitudes."""
    amplitude = jnp.abs(jnp.fft.rfft(x, axis=1)).mean(-1)
    _, frequencies = jax.lax.top_k(amplitude.mean(0).at[0].set(0), count)
    # Frequency 0 is chosen only in a tie with others of no amplitude. It then stands for the whole sequence.
    return x.shape[1] // jnp.maximum(frequencies, 1), amplitude[:, frequencies]


class Inception(nnx.Module):
    """The mean of square convolutions of size 1, 3, 5, ..., which is one convolution with their mean kernel."""

    def __init__(self, in_features: int, out_features: int, num_kernels: int, *, rngs: nnx.Rngs) -> None:
        def convolution(size: int) -> nnx.Conv:
            init = Normal(math.sqrt(2 / (size * size * out_features)))
            return nnx.Conv(in_features, out_features, (size, size), kernel_init=init, rngs=rngs)

        self.kernels = nnx.List(convolution(2 * reach + 1) for reach in range(num_kernels))

    def __call__(self, images: jax.Array, periods: jax.Array, length: int, cells: int) -> jax.Array:
        kernels = [
            jnp.pad(each.kernel[...], [(margin, margin)] * 2 + [(0, 0)] * 2)
            for margin, each in enumerate(reversed(self.kernels))
        ]
        bias = jnp.stack([jnp.asarray(each.bias) for each in self.kernels]).mean(0)
        return folded_convolution(images, jnp.stack(kernels).mean(0), periods, length, cells) + bias


class TimesBlock(nnx.Module):
    """x + Σ softmax(amplitudes)[k] · inception(gelu(inception(x folded at period k))), on `[B, T, D]`."""

    def __init__(
        self, hidden_size: int, conv_hidden_size: int, *, top_k: int, num_kernels: int, rngs: nnx.Rngs
    ) -> None:
        self.top_k = top_k
        self.conv: nnx.List[Callable[..., jax.Array]] = nnx.List(
            [
                Inception(hidden_size, conv_hidden_size, num_kernels, rngs=rngs),
                gelu,
                Inception(conv_hidden_size, hidden_size, num_kernels, rngs=rngs),
            ]
        )

    def __call__(self, x: jax.Array) -> jax.Array:
        length = x.shape[1]
        periods, amplitudes = strongest_periods(x, self.top_k)
        first, activation, second = self.conv
        images = jnp.repeat(x.swapaxes(0, 1)[None], self.top_k, axis=0)
        # The cells that pad an image's last row are no longer zero after the first convolution, so they are kept.
        images = activation(first(images, periods, length, folded_size(length)))
        images = second(images, periods, length, length)
        return x + (jax.nn.softmax(amplitudes).T[:, None, :, None] * images).sum(0).swapaxes(0, 1)


class TimesNet(ForecastModel):
    """Univariate windows -> `[B, h, outputs]`.

    All the windows of a batch share their periods, so a forecast depends on the rest of its batch.

    Cost: one compilation serves every period, and the time does not depend on which are chosen. With T = `input_size`
    + `h` and D channels, a window takes about 4·T·D·(D + 2·T) multiplications for each convolution and period, where
    six separate kernels take up to 286·T·D². So the design pays while T is below about 30·D. Each convolution and
    period also has a fixed cost of about 450·T·D², which dominates in batches of a few windows.
    """

    mixes_windows = True
    depth_options = ("num_kernels",)

    def __init__(
        self,
        h: int,
        input_size: int,
        *,
        futr_exog_size: int = 0,
        outputs: int = 1,
        hidden_size: int = 64,
        dropout: float = 0.1,
        conv_hidden_size: int = 64,
        top_k: int = 5,
        num_kernels: int = 6,
        encoder_layers: int = 2,
        rngs: nnx.Rngs,
    ) -> None:
        at_least(1, h=h, input_size=input_size, outputs=outputs, top_k=top_k, num_kernels=num_kernels)
        at_least(1, hidden_size=hidden_size, conv_hidden_size=conv_hidden_size)
        at_least(0, encoder_layers=encoder_layers)
        if top_k > (input_size + h) // 2:
            raise ValueError(
                f"top_k must be at most (input_size + h) // 2 = {(input_size + h) // 2}, the number of frequencies "
                f"that have a period, got {top_k}. Lower top_k or lengthen the window."
            )
        self.h, self.input_size, self.futr_exog_size = h, input_size, futr_exog_size
        self.enc_embedding = DataEmbedding(
            c_in=1, exog_input_size=futr_exog_size, hidden_size=hidden_size, dropout=dropout, rngs=rngs
        )
        self.predict_linear = Linear(input_size, input_size + h, rngs=rngs)
        self.model = nnx.List(
            TimesBlock(hidden_size, conv_hidden_size, top_k=top_k, num_kernels=num_kernels, rngs=rngs)
            for _ in range(encoder_layers)
        )
        self.layer_norm = LayerNorm(hidden_size)
        self.projection = Linear(hidden_size, outputs, rngs=rngs)

    def __call__(self, windows: Windows) -> jax.Array:
        y = read(windows, "insample_y", None, self.input_size, 1)
        future = exogenous(windows, "futr_exog", len(y), self.input_size + self.h, self.futr_exog_size)
        x = self.enc_embedding(y, None if future is None else future[:, : self.input_size], None)
        x = self.predict_linear(x.mT).mT
        for block in self.model:
            x = self.layer_norm(block(x))
        return self.projection(x)[:, -self.h :]
