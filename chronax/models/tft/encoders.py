"""From raw variables to one vector a step."""

import math
from typing import Any

import jax
import jax.numpy as jnp
from flax import nnx

from chronax.layers import GRU, LSTM, LayerNorm
from chronax.layers.initializers import Normal
from chronax.models.tft.gates import EPSILON, GLU, GRN, VariableSelection


class VariableEmbedding(nnx.Module):
    """Gives each scalar variable its own line, x · vector + bias: `[..., V]` -> `[..., V, H]`.

    It takes and returns the static, future, historic and target variables. A kind that is absent stays `None`.
    """

    _KINDS = ("stat_exog", "futr_exog", "hist_exog", "tgt")

    def __init__(self, hidden_size: int, sizes: tuple[int, int, int, int], *, rngs: nnx.Rngs) -> None:
        for kind, size in zip(self._KINDS, sizes, strict=True):
            if size:
                vectors = Normal(math.sqrt(2 / (size + hidden_size)))(rngs.params(), (size, hidden_size))
                setattr(self, f"{kind}_embedding_vectors", nnx.Param(vectors))
                setattr(self, f"{kind}_embedding_bias", nnx.Param(jnp.zeros_like(vectors)))

    def __call__(self, *variables: jax.Array | None) -> tuple[Any, ...]:
        return tuple(x if x is None else self._embed(kind, x) for kind, x in zip(self._KINDS, variables, strict=True))

    def _embed(self, kind: str, x: jax.Array) -> jax.Array:
        vectors, bias = getattr(self, f"{kind}_embedding_vectors"), getattr(self, f"{kind}_embedding_bias")
        return x[..., None] * vectors[...] + bias[...]


class StaticEncoder(nnx.Module):
    """Turns the static variables `[B, S, H]` into contexts for the rest of the model.

    Returns the contexts for selection and for enrichment `[B, H]`, the first hidden and cell states `[layers, B, H]`,
    and the selection weights `[B, S]`. A GRU has no cell, so its hidden state is returned twice. The networks that
    make the contexts use ELU whatever `activation` is.
    """

    def __init__(
        self,
        hidden_size: int,
        variables: int,
        *,
        rnn: type[LSTM | GRU],
        layers: int,
        one_state: bool,
        dropout: float,
        activation: str,
        rngs: nnx.Rngs,
    ) -> None:
        self.layers, self.n_states = layers, 1 if one_state else layers
        self.vsn = VariableSelection(hidden_size, variables, dropout=dropout, activation=activation, rngs=rngs)
        contexts = 2 + self.n_states * (2 if rnn is LSTM else 1)
        self.context_grns = nnx.List(GRN(hidden_size, hidden_size, dropout=dropout, rngs=rngs) for _ in range(contexts))

    def __call__(self, x: jax.Array) -> tuple[jax.Array, ...]:
        summary, weights = self.vsn(x)
        selection, enrichment, *states = (grn(summary) for grn in self.context_grns)
        hidden, cell = (
            jnp.broadcast_to(jnp.stack(part), (self.layers, *summary.shape))
            for part in (states[: self.n_states], states[-self.n_states :])
        )
        return selection, enrichment, hidden, cell, weights


class TemporalEncoder(nnx.Module):
    """Selects among the variables of each step, then reads the past and the future with two chained RNNs.

    `[B, L, V, H]` and `[B, h, F, H]` -> features `[B, L + h, H]`, and the two sets of selection weights.
    """

    def __init__(
        self,
        hidden_size: int,
        past_variables: int,
        future_variables: int,
        *,
        rnn: type[LSTM | GRU],
        layers: int,
        dropout: float,
        activation: str,
        rngs: nnx.Rngs,
    ) -> None:
        shared: dict[str, Any] = {"dropout": dropout, "activation": activation, "rngs": rngs}
        self.history_vsn = VariableSelection(hidden_size, past_variables, **shared)
        self.history_encoder = rnn(hidden_size, hidden_size, num_layers=layers, rngs=rngs)
        self.future_vsn = VariableSelection(hidden_size, future_variables, **shared)
        self.future_encoder = rnn(hidden_size, hidden_size, num_layers=layers, rngs=rngs)
        self.input_gate = GLU(hidden_size, hidden_size, rngs=rngs)
        self.input_gate_ln = LayerNorm(hidden_size, epsilon=EPSILON)

    def __call__(
        self, past: jax.Array, future: jax.Array, context: jax.Array, hidden: jax.Array, cell: jax.Array
    ) -> tuple[jax.Array, jax.Array, jax.Array]:
        carry: Any = (hidden, cell) if isinstance(self.history_encoder, LSTM) else hidden
        past, past_weights = self.history_vsn(past, context)
        past_states, carry = self.history_encoder(past, carry)
        future, future_weights = self.future_vsn(future, context)
        future_states, _ = self.future_encoder(future, carry)
        gated = self.input_gate(jnp.concatenate([past_states, future_states], axis=1))
        return self.input_gate_ln(gated + jnp.concatenate([past, future], axis=1)), past_weights, future_weights
