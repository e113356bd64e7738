"""What each speed trick in `chronax.layers` replaces: the same function, written the obvious way."""

from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np


def recur(gates: Callable[..., Any], update: Callable[..., Any], weights: Any, carry: Any, x: jax.Array) -> Any:
    def step(carry: Any, now: jax.Array) -> Any:
        return update(weights[1], carry, gates(weights[0], now, jax.tree.leaves(carry)[0]))

    return jax.lax.scan(step, carry, x)


def softmax(scores: jax.Array) -> jax.Array:
    return jax.nn.softmax(jnp.minimum(scores, jnp.finfo(scores.dtype).max))


def dot_scores(q: jax.Array, k: jax.Array) -> jax.Array:
    return jnp.einsum("blhe,bshe->bhls", q, k)


def sparsity(q: jax.Array, k: jax.Array, sampled: jax.Array) -> jax.Array:
    products = jnp.einsum("blhe,bluhe->bhlu", q, k[:, sampled])
    return products.max(-1) - products.sum(-1) / k.shape[1]


def running_sum(x: jax.Array) -> jax.Array:
    return x.cumsum(1)


def gelu(x: jax.Array) -> jax.Array:
    return jax.nn.gelu(x, approximate=False)


def circular_convolution(x: jax.Array, kernel: jax.Array, *, padding: int = 1, stride: int = 1) -> jax.Array:
    ring = jnp.pad(x, ((0, 0), (padding, padding), (0, 0)), mode="wrap")
    return jax.lax.conv_general_dilated(ring, kernel, (stride,), "VALID", dimension_numbers=("NLC", "LIO", "NLC"))


def dilated_convolution(layer: Any, x: jax.Array) -> jax.Array:
    options = {"dimension_numbers": ("NLC", "LIO", "NLC"), "feature_group_count": layer.feature_group_count}
    y = jax.lax.conv_general_dilated(x, layer.kernel[...], (1,), [layer.zeros], None, (layer.dilation,), **options)
    return y + layer.bias[...]


def moving_average(layer: Any, x: jax.Array) -> jax.Array:
    padded = jnp.pad(x, ((0, 0), (layer.window // 2,) * 2, (0, 0)), mode="edge")
    return jax.lax.reduce_window(padded, 0.0, jax.lax.add, (1, layer.window, 1), (1, 1, 1), "VALID") / layer.window


def spectrum(x: jax.Array, modes: Sequence[int]) -> jax.Array:
    waves = jnp.fft.rfft(x, axis=1)[:, np.array(modes)].swapaxes(1, 2)
    return jnp.stack([waves.real, waves.imag])


def signal(parts: jax.Array, modes: Sequence[int], length: int) -> jax.Array:
    waves = jax.lax.complex(*parts).swapaxes(1, 2)
    every = jnp.zeros((len(waves), length // 2 + 1, *waves.shape[2:]), waves.dtype).at[:, np.array(modes)].set(waves)
    return jnp.fft.irfft(every, length, axis=1)


def complex_matmul(a: jax.Array, b: jax.Array) -> jax.Array:
    product = jax.lax.complex(*a) @ jax.lax.complex(*b)
    return jnp.stack([product.real, product.imag])
