"""The whole model."""

from typing import Any

import jax
import jax.numpy as jnp
from flax import nnx

from chronax.layers import GRU, LSTM, Linear
from chronax.layers.options import at_least, choose
from chronax.models.base import ForecastModel
from chronax.models.inputs import exogenous, read
from chronax.models.tft.decoder import FusionDecoder
from chronax.models.tft.encoders import StaticEncoder, TemporalEncoder, VariableEmbedding
from chronax.models.windows import Windows

_RNNS: dict[str, type[LSTM | GRU]] = {"lstm": LSTM, "gru": GRU}


class TFT(ForecastModel):
    """`Windows` -> `[B, h, outputs]`.

    The target is embedded `tgt_size` times. Without future features, the last observation stands in as one. Without
    static features, every context is zero.
    """

    def __init__(
        self,
        h: int,
        input_size: int,
        *,
        futr_exog_size: int = 0,
        hist_exog_size: int = 0,
        stat_exog_size: int = 0,
        outputs: int = 1,
        tgt_size: int = 1,
        hidden_size: int = 128,
        n_head: int = 4,
        attn_dropout: float = 0.0,
        grn_activation: str = "ELU",
        n_rnn_layers: int = 1,
        rnn_type: str = "lstm",
        one_rnn_initial_state: bool = False,
        dropout: float = 0.1,
        rngs: nnx.Rngs,
    ) -> None:
        at_least(1, h=h, input_size=input_size, outputs=outputs, tgt_size=tgt_size)
        at_least(1, hidden_size=hidden_size, n_head=n_head, n_rnn_layers=n_rnn_layers)
        at_least(0, futr_exog_size=futr_exog_size, hist_exog_size=hist_exog_size, stat_exog_size=stat_exog_size)
        self.h, self.input_size, self.outputs = h, input_size, outputs
        self.futr_exog_size, self.hist_exog_size, self.stat_exog_size = futr_exog_size, hist_exog_size, stat_exog_size
        self.hidden_size, self.n_rnn_layers = hidden_size, n_rnn_layers

        known = max(futr_exog_size, 1)
        gates: dict[str, Any] = {"dropout": dropout, "activation": grn_activation, "rngs": rngs}
        encoders: dict[str, Any] = {**gates, "rnn": choose("rnn_type", rnn_type.lower(), _RNNS), "layers": n_rnn_layers}
        self.embedding = VariableEmbedding(hidden_size, (stat_exog_size, known, hist_exog_size, tgt_size), rngs=rngs)
        if stat_exog_size:
            self.static_encoder = StaticEncoder(
                hidden_size, stat_exog_size, one_state=one_rnn_initial_state, **encoders
            )
        self.temporal_encoder = TemporalEncoder(hidden_size, hist_exog_size + known + tgt_size, known, **encoders)
        self.temporal_fusion_decoder = FusionDecoder(h, hidden_size, n_head, attn_dropout=attn_dropout, **gates)
        self.output_adapter = Linear(hidden_size, outputs, rngs=rngs)

    def __call__(self, windows: Windows) -> jax.Array:
        length, whole = self.input_size, self.input_size + self.h
        y = read(windows, "insample_y", None, length, 1)
        futr = exogenous(windows, "futr_exog", len(y), whole, self.futr_exog_size)
        static, known, observed, target = self.embedding(
            exogenous(windows, "stat_exog", len(y), self.stat_exog_size),
            y[:, -1:].repeat(whole, axis=1) if futr is None else futr,
            exogenous(windows, "hist_exog", len(y), length, self.hist_exog_size),
            y,
        )
        if static is None:
            hidden = cell = jnp.zeros((self.n_rnn_layers, len(y), self.hidden_size), target.dtype)
            selection = enrichment = hidden[0]
        else:
            selection, enrichment, hidden, cell, _ = self.static_encoder(static)

        past = jnp.concatenate([x for x in (observed, known[:, :length], target) if x is not None], axis=2)
        features, _, _ = self.temporal_encoder(past, known[:, length:], selection, hidden, cell)
        return self.output_adapter(self.temporal_fusion_decoder(features, enrichment)[0])
