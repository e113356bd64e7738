"""Layers from `[B, I]` to `[B, O]`, in which each output is a sum of one learned curve of each input."""

import math
from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx

from chronax.layers import BatchNorm
from chronax.layers.initializers import Normal, fan_in_uniform
from chronax.layers.options import choose


class TaylorExpert(nnx.Module):
    """The curves are sums of the first `order` powers: 1, x, x², ..."""

    def __init__(self, in_features: int, out_features: int, order: int, *, rngs: nnx.Rngs) -> None:
        self.coeffs = nnx.Param(Normal(0.01)(rngs.params(), (out_features, in_features, order)))
        self.bias = nnx.Param(jnp.zeros(out_features, jnp.float32))

    def __call__(self, x: jax.Array) -> jax.Array:
        powers = jnp.stack([x**power for power in range(self.coeffs.shape[-1])], axis=-1)
        return jnp.einsum("bip,oip->bo", powers, self.coeffs[...]) + self.bias[...]


class JacobiExpert(nnx.Module):
    """The curves are sums of the Jacobi polynomials with both parameters 1, up to `degree`, of tanh(x)."""

    def __init__(self, in_features: int, out_features: int, degree: int, *, rngs: nnx.Rngs) -> None:
        init = Normal(1 / (in_features * (degree + 1)))
        self.jacobi_coeffs = nnx.Param(init(rngs.params(), (in_features, out_features, degree + 1)))

    def __call__(self, x: jax.Array) -> jax.Array:
        x = jnp.tanh(x)
        p = [jnp.zeros_like(x), jnp.ones_like(x)]  # of degree -1 and 0
        for n in range(1, self.jacobi_coeffs.shape[-1]):
            p.append((n + 1) / (n + 2) * ((2 * n + 1) / n * x * p[-1] - p[-2]))
        return jnp.einsum("bin,ion->bo", jnp.stack(p[1:], axis=-1), self.jacobi_coeffs[...])


def _bell(x: jax.Array) -> jax.Array:
    return jnp.exp(-(x**2) / 2)


def _meyer(x: jax.Array) -> jax.Array:
    """sin(π|x|), faded out smoothly between |x| = 1/2 and 1."""
    size = x * jnp.sign(x)  # with no slope at 0, as in torch
    t = jnp.where((size > 0.5) & (size < 1), 2 * size - 1, 0)
    fade = jnp.cos(math.pi / 2 * t**4 * (35 - 84 * t + 70 * t**2 - 20 * t**3))
    return jnp.sin(math.pi * size) * jnp.where(size >= 1, 0, fade)


WAVELETS: dict[str, Callable[[jax.Array], jax.Array]] = {
    "mexican_hat": lambda x: 2 / (math.sqrt(3) * math.pi**0.25) * (x**2 - 1) * _bell(x),
    "morlet": lambda x: jnp.cos(5 * x) * _bell(x),
    "dog": lambda x: -x * _bell(x),
    "meyer": _meyer,
    "shannon": lambda x: jnp.sinc(x / math.pi) * np.hamming(x.shape[-1]).astype(x.dtype),
}


class WaveletExpert(nnx.Module):
    """Each curve is a shifted, stretched and weighted copy of one of `WAVELETS`. A batch norm follows.

    `weight1` is never read. It is kept so that saved models load.
    """

    def __init__(self, in_features: int, out_features: int, wavelet: str, *, rngs: nnx.Rngs) -> None:
        choose("wavelet_function", wavelet, WAVELETS)
        shape, init = (out_features, in_features), fan_in_uniform(in_features)
        self.wavelet = wavelet
        self.scale = nnx.Param(jnp.ones(shape, jnp.float32))
        self.translation = nnx.Param(jnp.zeros(shape, jnp.float32))
        self.wavelet_weights = nnx.Param(init(rngs.params(), shape))
        self.weight1 = nnx.Param(init(rngs.params(), shape))
        self.bn = BatchNorm(out_features)

    def __call__(self, x: jax.Array) -> jax.Array:
        curves = WAVELETS[self.wavelet]((x[:, None] - self.translation[...]) / self.scale[...])
        return self.bn((curves * self.wavelet_weights[...]).sum(-1))
