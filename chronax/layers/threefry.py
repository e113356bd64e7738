"""JAX's default random keys, with the same numbers, computed in one pass.

On a CPU, JAX runs the Threefry-2x32 hash (Salmon et al., 2011) as a loop that makes several passes over whole arrays.
Written out, XLA fuses it with whatever reads the bits, such as the comparison that makes a dropout mask.
"""

import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend.random import define_prng_impl, threefry_prng_impl

_ROTATIONS = ((13, 15, 26, 6), (17, 29, 16, 24))
_PARITY = np.uint32(0x1BD11BDA)


def _hash(key: jax.Array, counter: jax.Array) -> tuple[jax.Array, jax.Array]:
    """The two words that twenty rounds make of (0, `counter`)."""
    words = (key[0], key[1], key[0] ^ key[1] ^ _PARITY)
    a, b = jnp.broadcast_to(words[0], counter.shape), counter + words[1]
    for group in range(1, 6):
        for bits in _ROTATIONS[(group - 1) % 2]:
            a = a + b
            b = a ^ ((b << np.uint32(bits)) | (b >> np.uint32(32 - bits)))
        a, b = a + words[group % 3], b + (words[(group + 1) % 3] + np.uint32(group))
    return a, b


@jax.jit
def _fold_in(key: jax.Array, data: jax.Array) -> jax.Array:
    a, b = _hash(key, jnp.asarray(data, jnp.uint32)[..., None])
    return jax.lax.optimization_barrier(jnp.where(np.array([True, False]), a, b))


def _counters(shape: tuple[int, ...]) -> jax.Array:
    return jax.lax.iota(jnp.uint32, math.prod(shape)).reshape(shape)


def _random_bits(key: jax.Array, width: int, shape: tuple[int, ...]) -> jax.Array:
    if width != 32 or math.prod(shape) >= 2**32:
        return threefry_prng_impl.random_bits(key, width, shape)
    a, b = _hash(key, _counters(shape))
    return a ^ b


_FUSED = define_prng_impl(
    key_shape=(2,),
    seed=threefry_prng_impl.seed,
    split=lambda key, shape: _fold_in(key, _counters(shape)),
    random_bits=_random_bits,
    fold_in=_fold_in,
    name="fused_threefry2x32",
    tag="fused",
)


def fused(key: jax.Array) -> jax.Array:
    """A key that draws what `key` draws, faster. A key of another kind or setting is returned as it is."""
    settings: Any = jax.config
    same = str(jax.random.key_impl(key)) == "threefry2x32" and settings.jax_threefry_partitionable
    return jax.random.wrap_key_data(jax.random.key_data(key), impl=_FUSED) if same else key
