"""The sinusoidal position code."""

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx
from jax.typing import DTypeLike


def sinusoid_position_embedding(L: int, hidden_size: int, *, dtype: DTypeLike = float) -> jax.Array:
    """`[L, D]`, where column 2i of row p is sin(p·f) and column 2i + 1 is cos(p·f), with f = 10000^(-2i/D).

    It is computed in float64 and rounded once, and is a constant under jit. Any length and any width work.
    """
    if L < 0 or hidden_size < 1:
        raise ValueError(f"A position code needs L >= 0 and hidden_size >= 1, got L={L} and hidden_size={hidden_size}.")
    column = np.arange(hidden_size)
    angle = np.arange(L)[:, None] * 10000.0 ** (-(column - column % 2) / hidden_size)
    return jnp.asarray(np.where(column % 2, np.cos(angle), np.sin(angle)), dtype)


class PositionalEmbedding(nnx.Module):
    """The position code of `[B, L, ...]`, as `[1, L, D]` in its dtype. Torch versions store it, as `pe`."""

    computed_constants = ("pe",)

    def __init__(self, hidden_size: int) -> None:
        self.hidden_size = hidden_size

    def __call__(self, x: jax.Array) -> jax.Array:
        return sinusoid_position_embedding(x.shape[1], self.hidden_size, dtype=x.dtype)[None]
