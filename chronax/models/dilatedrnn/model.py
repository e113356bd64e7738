"""Recurrent layers whose state skips steps, and the model that stacks them."""

from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
from flax import nnx

from chronax import layers
from chronax.layers.options import at_least, choose
from chronax.models.dilatedrnn.cells import AttentiveLSTM, ResidualLSTM
from chronax.models.encoder_decoder import EncoderDecoder

CELLS: dict[str, Callable[..., Any]] = {
    "GRU": layers.GRU,
    "RNN": layers.RNN,
    "LSTM": layers.LSTM,
    "ResLSTM": ResidualLSTM,
    "AttentiveLSTM": AttentiveLSTM,
}


def dilated(layer: Callable[[jax.Array], tuple[jax.Array, Any]], x: jax.Array, dilation: int) -> jax.Array:
    """`layer`'s states for `[B, T, C]`, where step t follows step t - `dilation`.

    The steps fall into `dilation` strands that never meet, so they run side by side as a larger batch.
    """
    batch, steps, channels = x.shape
    x = jnp.pad(x, ((0, 0), (0, -steps % dilation), (0, 0))).reshape(batch, -1, dilation, channels)
    states, _ = layer(jax.lax.collapse(jnp.moveaxis(x, 2, 0), 0, 2))
    return jax.lax.collapse(jnp.moveaxis(states.reshape(dilation, batch, *states.shape[1:]), 0, 2), 1, 3)[:, :steps]


class DilatedGroup(nnx.Module):
    """One recurrent layer for each of `dilations`: `[B, T, in_features]` -> `[B, T, width]`."""

    def __init__(
        self, in_features: int, width: int, dilations: Sequence[int], cell_type: str, *, rngs: nnx.Rngs
    ) -> None:
        layer = choose("cell_type", cell_type, CELLS)
        self.dilations = tuple(dilations)
        self.cells = nnx.List(layer(width if n else in_features, width, rngs=rngs) for n in range(len(dilations)))

    def __call__(self, x: jax.Array) -> jax.Array:
        for layer, dilation in zip(self.cells, self.dilations, strict=True):
            x = dilated(layer, x, dilation)
        return x


class DilatedRNN(EncoderDecoder):
    """Univariate windows -> `[B, h, outputs]`.

    Each list in `dilations` is a group of layers, and every group but the first is residual. A linear map along time
    gives h states, and an MLP decodes each. `context_size` has no effect, as in neuralforecast.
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
        cell_type: str = "LSTM",
        dilations: Sequence[Sequence[int]] = ((1, 2), (4, 8)),
        encoder_hidden_size: int = 128,
        context_size: int = 10,
        decoder_hidden_size: int = 128,
        decoder_layers: int = 2,
        decoder_activation: str | None = None,
        rngs: nnx.Rngs,
    ) -> None:
        super().__init__(h, input_size, outputs, futr=futr_exog_size, hist=hist_exog_size, stat=stat_exog_size)
        at_least(1, encoder_hidden_size=encoder_hidden_size)
        if not dilations or any(not isinstance(g, Sequence) or min(g, default=0) < 1 for g in dilations):
            raise ValueError(f"dilations must hold one or more lists of numbers of at least 1, got {dilations}.")
        width = encoder_hidden_size
        self.rnn_stack = nnx.List(
            DilatedGroup(width if depth else self.n_features, width, group, cell_type, rngs=rngs)
            for depth, group in enumerate(dilations)
        )
        self.context_adapter = layers.Linear(self.input_size, h, rngs=rngs)
        self._add_decoder(width, decoder_hidden_size, decoder_layers, decoder_activation, rngs)

    def _encode(self, x: jax.Array) -> jax.Array:
        for depth, group in enumerate(self.rnn_stack):
            x = x + group(x) if depth else group(x)
        return self.context_adapter(x.mT).mT
