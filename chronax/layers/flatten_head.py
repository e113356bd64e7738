"""The head of a transformer over patches."""

import jax
from flax import nnx

from chronax.layers.dropout import Dropout
from chronax.layers.linear import Linear


class FlattenHead(nnx.Module):
    """One linear map from all of a series' tokens: `[B, N, P, D]` -> `[B, N, size]`."""

    def __init__(self, features: int, size: int, *, dropout: float, rngs: nnx.Rngs) -> None:
        self.linear = Linear(features, size, rngs=rngs)
        self.dropout = Dropout(dropout, rngs=rngs)

    def __call__(self, tokens: jax.Array) -> jax.Array:
        return self.dropout(self.linear(jax.lax.collapse(tokens.mT, 2)))
