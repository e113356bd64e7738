"""What each speed trick in a layer replaces: the same function, written the obvious way."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from chronax.layers import folded_convolution as folded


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


def sum_by_head(terms: jax.Array, n_head: int) -> jax.Array:
    return terms.reshape(len(terms), n_head, -1).sum(-1)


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


def folded_convolution(x: jax.Array, kernel: jax.Array, periods: jax.Array, length: int, cells: int) -> jax.Array:
    down, right = np.indices(kernel.shape[:2]).reshape(2, -1) - len(kernel) // 2

    def tap_by_tap(item: tuple[jax.Array, jax.Array]) -> jax.Array:
        signal, period = item
        row, column = jnp.divmod(jnp.arange(cells)[:, None], period)
        row, column = row + down, column + right
        inside = (row >= 0) & (row < -(-length // period)) & (column >= 0) & (column < period)
        places = jnp.where(inside, row * period + column, len(signal))
        patches = signal.swapaxes(0, 1).at[:, places].get(mode="fill", fill_value=0)
        return (jax.lax.collapse(patches, 2) @ jax.lax.collapse(kernel, 0, 3)).swapaxes(0, 1)

    return jax.lax.map(tap_by_tap, (x, periods))


def inception(layer: Any, images: jax.Array, *folding: Any) -> jax.Array:
    results = (folded.folded_convolution(images, each.kernel[...], *folding) + each.bias[...] for each in layer.kernels)
    return sum(results, jnp.zeros(())) / len(layer.kernels)


def b_splines(x: jax.Array, knots: jax.Array, order: int) -> jax.Array:
    x = x[..., None]
    splines = ((knots[:, :-1] <= x) & (x < knots[:, 1:])).astype(x.dtype)
    for degree in range(1, order + 1):
        shares = splines / (knots[:, degree:] - knots[:, :-degree])
        splines = ((x - knots[:, :-degree]) * shares)[..., :-1] + ((knots[:, degree:] - x) * shares)[..., 1:]
    return splines
