"""Embeddings of calendar fields by table look-up."""

import jax
import jax.numpy as jnp
from flax import nnx

from chronax.layers.constant import Constant
from chronax.layers.initializers import Normal
from chronax.layers.positions import sinusoid_position_embedding

FIELDS = {"month_embed": 13, "day_embed": 32, "weekday_embed": 7, "hour_embed": 24, "minute_embed": 4}


class Table(nnx.Embed):
    """`nnx.Embed` that starts as N(0, 1) and follows its table's dtype. A row that does not exist is NaN."""

    def __init__(self, rows: int, hidden_size: int, *, rngs: nnx.Rngs) -> None:
        super().__init__(rows, hidden_size, embedding_init=Normal(1.0), rngs=rngs)

    def __call__(self, inputs: jax.Array, out_sharding: None = None) -> jax.Array:
        return jnp.asarray(self.embedding[...]).at[inputs].get(mode="fill", wrap_negative_indices=False)


class FixedEmbedding(nnx.Module):
    """A table that starts as the position code and is not trained."""

    def __init__(self, rows: int, hidden_size: int, *, rngs: nnx.Rngs) -> None:
        self.emb = Table(rows, hidden_size, rngs=rngs)
        code = sinusoid_position_embedding(rows, hidden_size, dtype=jnp.float32)
        self.emb.embedding = Constant(code)  # type: ignore[assignment]

    def __call__(self, x: jax.Array) -> jax.Array:
        return jax.lax.stop_gradient(self.emb(x))


class TemporalEmbedding(nnx.Module):
    """Sums one table row for each column of `[B, L, fields]`: month, day, weekday, hour and, if 5, quarter hour."""

    def __init__(self, fields: int, hidden_size: int, *, learned: bool, rngs: nnx.Rngs) -> None:
        if fields not in (4, 5):
            raise ValueError(
                f"Table embeddings take 4 marks (month, day, weekday, hour) or 5 (and the quarter hour), got {fields}."
            )
        self.fields = tuple(FIELDS)[:fields]
        for name in self.fields:
            setattr(self, name, (Table if learned else FixedEmbedding)(FIELDS[name], hidden_size, rngs=rngs))

    def __call__(self, x: jax.Array) -> jax.Array:
        first, *rest = (getattr(self, name)(x[..., i].astype(jnp.int32)) for i, name in enumerate(self.fields))
        return sum(rest, first)
