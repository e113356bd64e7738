"""What RNN, LSTM, GRU and DeepAR share: an encoder that reads the target and its features step by step."""

from collections.abc import Sequence
from typing import Any

import jax
from flax import nnx

from chronax.layers import Linear
from chronax.models.base import Carry
from chronax.models.encoder_decoder import EncoderDecoder
from chronax.models.inputs import exogenous, read
from chronax.models.sized import by_step
from chronax.models.windows import Windows


class RecurrentForecaster(EncoderDecoder):
    """A subclass supplies `hist_encoder`, and `_emit` if its states are not yet outputs.

    A *recurrent* model gives an output for each step that it reads, which forecasts the step after. A *direct* one
    reads `input_size` steps and decodes h outputs at once.
    """

    hist_encoder: Any
    feature_order: Sequence[str] = ("hist_exog", "stat_exog", "futr_exog")

    def __init__(
        self, h: int, input_size: int, *, futr: int, hist: int, stat: int, outputs: int, recurrent: bool
    ) -> None:
        super().__init__(h, input_size, outputs, futr=futr, hist=hist, stat=stat)
        self.recurrent = recurrent

    def __call__(self, windows: Windows) -> jax.Array:
        """`[B, h, Q]`. For a recurrent model these are the outputs of the last h steps read."""
        return self._recur(windows, None)[0][:, -self.h :] if self.recurrent else super().__call__(windows)

    def step(self, windows: Windows, carry: Carry = None) -> tuple[jax.Array, Carry]:
        """The state is `[layers, B, H]` for an RNN or a GRU, and a (hidden, cell) pair of those for an LSTM."""
        if not self.recurrent:
            raise ValueError("step needs a model built with recurrent=True. Call a direct model to get all h steps.")
        outputs, carry = self._recur(windows, carry)
        return outputs[:, -1:], carry

    def _emit(self, states: jax.Array) -> jax.Array:
        return states

    def _recur(self, windows: Windows, carry: Carry) -> tuple[jax.Array, Carry]:
        y = read(windows, "insample_y", None, None, 1)
        kinds = {
            "futr_exog": exogenous(windows, "futr_exog", *y.shape[:2], self.futr_exog_size),
            "hist_exog": exogenous(windows, "hist_exog", *y.shape[:2], self.hist_exog_size),
            "stat_exog": exogenous(windows, "stat_exog", len(y), self.stat_exog_size),
        }
        states, carry = self.hist_encoder(by_step(y, *(kinds[kind] for kind in self.feature_order)), carry)
        return self._emit(states), carry

    def _add_head(self, width: int, hidden_size: int, layers: int, activation: str | None, rngs: nnx.Rngs) -> None:
        """The layers of a direct model whose encoder is `width` wide."""
        self._add_decoder(width, hidden_size, layers, activation, rngs)
        if self.h > self.input_size:
            self.upsample_sequence = Linear(self.input_size, self.h, rngs=rngs)

    def _encode(self, x: jax.Array) -> jax.Array:
        """The last h states, or a linear map of all of them if there are fewer."""
        states, _ = self.hist_encoder(x)
        return self.upsample_sequence(states.mT).mT if self.h > self.input_size else states[:, -self.h :]


class ProjectingForecaster(RecurrentForecaster):
    """When it is recurrent, its outputs are a linear map of each state."""

    def _add_head(self, width: int, hidden_size: int, layers: int, activation: str | None, rngs: nnx.Rngs) -> None:
        if self.recurrent:
            self.proj = Linear(width, self.outputs, rngs=rngs)
        else:
            super()._add_head(width, hidden_size, layers, activation, rngs)

    def _emit(self, states: jax.Array) -> jax.Array:
        return self.proj(states)
