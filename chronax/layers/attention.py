"""Multi-head attention, full or ProbSparse."""

import jax
from flax import nnx

from chronax.layers.dot_product import attention_weights, weighted_values
from chronax.layers.dropout import Dropout
from chronax.layers.linear import Linear
from chronax.layers.sequences import check_sequence
from chronax.layers.sparse_attention import prob_attention


class Projections(nnx.Module):
    """A base class with attention's four dense layers. Between them, each head is `hidden_size // n_head` wide."""

    def __init__(self, hidden_size: int, n_head: int, *, rngs: nnx.Rngs) -> None:
        if not 1 <= n_head <= hidden_size:
            raise ValueError(
                f"Each head needs at least one feature, so n_head must be between 1 and hidden_size, "
                f"got n_head={n_head} and hidden_size={hidden_size}."
            )
        self.n_head = n_head
        width = hidden_size // n_head * n_head
        self.query_projection = Linear(hidden_size, width, rngs=rngs)
        self.key_projection = Linear(hidden_size, width, rngs=rngs)
        self.value_projection = Linear(hidden_size, width, rngs=rngs)
        self.out_projection = Linear(width, hidden_size, rngs=rngs)

    def _split_heads(self, x: jax.Array) -> jax.Array:
        return x.reshape(*x.shape[:2], self.n_head, x.shape[2] // self.n_head)


class AttentionLayer(Projections):
    """Query, key, value and output projections around ProbSparse attention, or full attention if `factor` is `None`.

    Each of the H heads is E = `hidden_size // n_head` wide. Queries are `[B, L_Q, D]`, keys and values `[B, L_K, D]`.

    Args:
        factor: ProbSparse attention samples factor·ceil(ln L) keys and queries. Full attention needs no `sample_key`.
        mask_flag: whether a query sees only the keys up to its own step. It needs L_Q = L_K.
        attention_dropout: the dropout rate on the weights of full attention. ProbSparse attention has none.
        interleave_heads: flattens `[B, H, L, E]` straight to `[B, L, H·E]`, which mixes heads with time steps, as
            some upstreams do. By default the heads of one step are joined.
    """

    def __init__(
        self,
        *,
        hidden_size: int,
        n_head: int,
        factor: int | None,
        mask_flag: bool,
        rngs: nnx.Rngs,
        attention_dropout: float = 0.0,
        interleave_heads: bool = False,
    ) -> None:
        super().__init__(hidden_size, n_head, rngs=rngs)
        if factor is not None and factor < 1:
            raise ValueError(f"factor must be at least 1, or None for full attention, got {factor}.")
        self.factor = factor
        self.mask_flag = mask_flag
        self.interleave_heads = interleave_heads
        if factor is None:
            self.weight_dropout = Dropout(attention_dropout, rngs=rngs)

    def __call__(
        self,
        queries: jax.Array,
        keys: jax.Array,
        values: jax.Array,
        *,
        sample_key: jax.Array | None,
        deterministic: bool | None = None,
    ) -> jax.Array:
        self._check(queries, keys, values)
        q = self._split_heads(self.query_projection(queries))
        k = self._split_heads(self.key_projection(keys))
        v = self._split_heads(self.value_projection(values))
        if self.factor is None:
            weights = self.weight_dropout(attention_weights(q, k, causal=self.mask_flag), deterministic=deterministic)
            context = weighted_values(weights, v)
        elif sample_key is None:
            raise ValueError("ProbSparse attention samples keys in every mode: pass a jax.random.key, not None.")
        else:
            context = prob_attention(q, k, v, factor=self.factor, causal=self.mask_flag, sample_key=sample_key)
        if self.interleave_heads:
            context = context.swapaxes(1, 2)
        return self.out_projection(context.reshape(*queries.shape[:2], self.out_projection.in_features))

    def _check(self, queries: jax.Array, keys: jax.Array, values: jax.Array) -> None:
        check_sequence("queries", queries, self.query_projection.in_features)
        check_sequence("keys", keys, self.key_projection.in_features)
        if values.shape != keys.shape or len(queries) != len(keys):
            raise ValueError(
                f"Keys and values must have one shape, and the batch size of the queries, "
                f"got queries {queries.shape}, keys {keys.shape} and values {values.shape}."
            )
        if self.mask_flag and queries.shape[1] != keys.shape[1]:
            raise ValueError(
                f"Masking needs as many queries as keys, got {queries.shape[1]} queries and {keys.shape[1]} keys. "
                f"Use mask_flag=False for cross-attention."
            )
