"""What TCN, DilatedRNN, xLSTM and the direct recurrent models share."""

import jax
from flax import nnx

from chronax.layers import MLP
from chronax.layers.options import at_least
from chronax.models.sized import SizedModel, by_step
from chronax.models.windows import Windows


class EncoderDecoder(SizedModel):
    """An encoder gives a state for each forecast step, and an MLP decodes it with that step's future features.

    A subclass supplies `_encode` and calls `_add_decoder`. An `input_size` below 1 stands for 3h.
    """

    def __init__(self, h: int, input_size: int, outputs: int, *, futr: int, hist: int, stat: int) -> None:
        super().__init__(h, input_size if input_size > 0 else 3 * h, outputs, futr=futr, hist=hist, stat=stat)

    def __call__(self, windows: Windows) -> jax.Array:
        y, hist, futr, stat = self._read(windows)
        return self.mlp_decoder(by_step(self._encode(by_step(y, hist, stat, futr)), self._ahead(futr)))

    def _encode(self, x: jax.Array) -> jax.Array:
        """`[B, L, n_features]` -> `[B, h, width]`."""
        raise NotImplementedError

    def _add_decoder(
        self, width: int, hidden_size: int, layers: int, activation: str | None, rngs: nnx.Rngs, dropout: float = 0.0
    ) -> None:
        at_least(1, decoder_layers=layers)
        self.mlp_decoder = MLP(
            width + self.futr_exog_size,
            self.outputs,
            hidden_size=hidden_size,
            num_layers=layers,
            activation=activation or "ReLU",
            dropout=dropout,
            rngs=rngs,
        )
