"""The small layers that both kinds of block are made of."""

import math

import jax
import jax.numpy as jnp
from flax import nnx

from chronax.layers import Linear
from chronax.layers.dilated import CausalConv
from chronax.layers.initializers import Normal
from chronax.layers.norms import moments

HEADS = 4


def small_init(width: int) -> Normal:
    """How a layer that reads a block's input starts, in a stack `width` wide."""
    return Normal(math.sqrt(2 / (5 * width)))


def up_and_down(width: int, factor: float, depth: int, *, bias: bool, rngs: nnx.Rngs) -> tuple[Linear, Linear]:
    """Dense layers to two inner vectors, and back from one. Each is `factor · width`, rounded up to 64, 128, ..."""
    inner = 64 * math.ceil(factor * width / 64)
    up = Linear(width, 2 * inner, use_bias=bias, init=small_init(width), rngs=rngs)
    return up, Linear(inner, width, use_bias=bias, init=Normal(2 / depth / math.sqrt(width)), rngs=rngs)


def short_convolution(width: int, rngs: nnx.Rngs) -> CausalConv:
    """Each channel's own mix of its last four steps."""
    return CausalConv(width, width, 4, depthwise=True, rngs=rngs)


class HeadNorm(nnx.Module):
    """Standardises each of `heads` equal parts of the last axis, and multiplies by 1 + weight."""

    def __init__(self, width: int, heads: int = 1) -> None:
        self.heads = heads
        self.weight = nnx.Param(jnp.zeros(width, jnp.float32))

    def __call__(self, x: jax.Array) -> jax.Array:
        parts = x.reshape(*x.shape[:-1], self.heads, -1)
        mean, variance = moments(parts, -1)
        return ((parts - mean) * jax.lax.rsqrt(variance + 1e-5)).reshape(x.shape) * (1 + self.weight[...])


class BlockDiagonal(nnx.Module):
    """A dense layer in which each part of `size` features reads only itself."""

    def __init__(self, width: int, size: int, init: Normal, *, bias: bool, rngs: nnx.Rngs) -> None:
        self.weight = nnx.Param(init(rngs.params(), (width // size, size, size)))
        self.bias = nnx.Param(jnp.zeros(width, jnp.float32)) if bias else None

    def __call__(self, x: jax.Array) -> jax.Array:
        parts = x.reshape(*x.shape[:-1], *self.weight.shape[:2])
        y = jnp.einsum("...pi,poi->...po", parts, self.weight[...]).reshape(x.shape)
        return y if self.bias is None else y + self.bias[...]
