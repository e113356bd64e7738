"""The temporal convolutional network (Bai et al., 2018)."""

from collections.abc import Sequence

import jax
from flax import nnx

from chronax.layers import Linear
from chronax.layers.activation_layers import activation_layer
from chronax.layers.dilated import CausalConv
from chronax.layers.options import at_least
from chronax.models.encoder_decoder import EncoderDecoder


class TemporalLayer(CausalConv):
    """activation(causal convolution(x))."""

    def __init__(
        self, in_features: int, width: int, kernel_size: int, dilation: int, activation: str, *, rngs: nnx.Rngs
    ) -> None:
        super().__init__(in_features, width, kernel_size, dilation=dilation, rngs=rngs)
        self.activation = activation_layer(activation, rngs=rngs)

    def __call__(self, x: jax.Array) -> jax.Array:
        return self.activation(super().__call__(x))


class TemporalEncoder(nnx.Module):
    """One layer for each of `dilations`: `[B, L, in_features]` -> `[B, L, width]`."""

    def __init__(
        self,
        in_features: int,
        width: int,
        kernel_size: int,
        dilations: Sequence[int],
        activation: str,
        *,
        rngs: nnx.Rngs,
    ) -> None:
        if not dilations or min(dilations) < 1:
            raise ValueError(f"dilations must hold one or more numbers of at least 1, got {dilations}.")
        layers = (
            TemporalLayer(width if depth else in_features, width, kernel_size, dilation, activation, rngs=rngs)
            for depth, dilation in enumerate(dilations)
        )
        self.tcn = nnx.Sequential(*layers)

    def __call__(self, x: jax.Array) -> jax.Array:
        return self.tcn(x)


class TCN(EncoderDecoder):
    """Univariate windows -> `[B, h, outputs]`.

    Dilated causal convolutions encode the past, a linear map along time gives h states, and an MLP decodes each.
    `context_size` has no effect, as in neuralforecast.
    """

    def __init__(
        self,
        h: int,
        input_size: int = -1,
        *,
        futr_exog_size: int = 0,
        hist_exog_size: int = 0,
        stat_exog_size: int = 0,
        outputs: int = 1,
        kernel_size: int = 2,
        dilations: Sequence[int] = (1, 2, 4, 8, 16),
        encoder_hidden_size: int = 128,
        encoder_activation: str = "ReLU",
        context_size: int = 10,
        decoder_hidden_size: int = 128,
        decoder_layers: int = 2,
        decoder_activation: str | None = None,
        rngs: nnx.Rngs,
    ) -> None:
        super().__init__(h, input_size, outputs, futr=futr_exog_size, hist=hist_exog_size, stat=stat_exog_size)
        at_least(1, encoder_hidden_size=encoder_hidden_size)
        self.hist_encoder = TemporalEncoder(
            self.n_features, encoder_hidden_size, kernel_size, dilations, encoder_activation, rngs=rngs
        )
        self.context_adapter = Linear(self.input_size, h, rngs=rngs)
        self._add_decoder(encoder_hidden_size, decoder_hidden_size, decoder_layers, decoder_activation, rngs)

    def _encode(self, x: jax.Array) -> jax.Array:
        return self.context_adapter(self.hist_encoder(x).mT).mT
