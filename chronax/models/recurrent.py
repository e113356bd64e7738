"""What LSTM, GRU and DeepAR share: an encoder that reads the target and its features step by step."""

from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
from flax import nnx

from chronax.layers import MLP, Linear
from chronax.layers.options import at_least
from chronax.models.base import Carry, ForecastModel
from chronax.models.inputs import exogenous, read
from chronax.models.windows import Windows


class RecurrentForecaster(ForecastModel):
    """A subclass supplies `hist_encoder`, and `_emit` if its states are not yet outputs.

    A *recurrent* model gives an output for each step that it reads, which forecasts the step after. A *direct* one
    reads `input_size` steps and decodes h outputs at once. An `input_size` below 1 stands for 3h.
    """

    hist_encoder: Any
    feature_order: Sequence[str] = ("hist_exog", "stat_exog", "futr_exog")

    def __init__(
        self, h: int, input_size: int, *, futr: int, hist: int, stat: int, outputs: int, recurrent: bool
    ) -> None:
        at_least(1, h=h, outputs=outputs)
        at_least(0, futr_exog_size=futr, hist_exog_size=hist, stat_exog_size=stat)
        self.h, self.outputs, self.recurrent = h, outputs, recurrent
        self.input_size = input_size if input_size > 0 else 3 * h
        self.futr_exog_size, self.hist_exog_size, self.stat_exog_size = futr, hist, stat
        self.n_features = 1 + futr + hist + stat

    def __call__(self, windows: Windows) -> jax.Array:
        """`[B, h, Q]`. For a recurrent model these are the outputs of the last h steps read."""
        return self._recur(windows, None)[0][:, -self.h :] if self.recurrent else self._decode(windows)

    def step(self, windows: Windows, carry: Carry = None) -> tuple[jax.Array, Carry]:
        """The state is `[layers, B, H]` for a GRU, and a (hidden, cell) pair of those for an LSTM."""
        if not self.recurrent:
            raise ValueError("step needs a model built with recurrent=True. Call a direct model to get all h steps.")
        outputs, carry = self._recur(windows, carry)
        return outputs[:, -1:], carry

    def _emit(self, states: jax.Array) -> jax.Array:
        return states

    def _recur(self, windows: Windows, carry: Carry) -> tuple[jax.Array, Carry]:
        y = read(windows, "insample_y", None, None, 1)
        futr = exogenous(windows, "futr_exog", *y.shape[:2], self.futr_exog_size)
        states, carry = self.hist_encoder(self._features(windows, y, futr), carry)
        return self._emit(states), carry

    def _add_decoder(self, width: int, hidden_size: int, layers: int, activation: str | None, rngs: nnx.Rngs) -> None:
        """The layers of a direct model whose encoder is `width` wide."""
        at_least(1, decoder_layers=layers)
        self.mlp_decoder = MLP(
            width + self.futr_exog_size,
            self.outputs,
            hidden_size=hidden_size,
            num_layers=layers,
            activation=activation or "ReLU",
            rngs=rngs,
        )
        if self.h > self.input_size:
            self.upsample_sequence = Linear(self.input_size, self.h, rngs=rngs)

    def _decode(self, windows: Windows) -> jax.Array:
        """Each forecast step is decoded from its future features and one of the last h states."""
        past, h = self.input_size, self.h
        y = read(windows, "insample_y", None, past, 1)
        futr = exogenous(windows, "futr_exog", len(y), past + h, self.futr_exog_size)
        states, _ = self.hist_encoder(self._features(windows, y, None if futr is None else futr[:, :past]))
        states = self.upsample_sequence(states.mT).mT if h > past else states[:, -h:]
        return self.mlp_decoder(states if futr is None else jnp.concatenate([states, futr[:, past:]], axis=-1))

    def _features(self, windows: Windows, y: jax.Array, futr: jax.Array | None) -> jax.Array:
        """The encoder's input `[B, T, n_features]`."""
        batch, steps, _ = y.shape
        stat = exogenous(windows, "stat_exog", batch, self.stat_exog_size)
        kinds = {
            "futr_exog": futr,
            "hist_exog": exogenous(windows, "hist_exog", batch, steps, self.hist_exog_size),
            "stat_exog": None if stat is None else stat[:, None].repeat(steps, axis=1),
        }
        return jnp.concatenate([y, *(x for kind in self.feature_order if (x := kinds[kind]) is not None)], axis=-1)
