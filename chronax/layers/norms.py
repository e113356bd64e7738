"""Normalisation with torch's numerics: epsilon 1e-5 and a two-pass variance."""

import math

import jax
import jax.numpy as jnp
from flax import nnx


def moments(x: jax.Array, axes: int | tuple[int, ...]) -> tuple[jax.Array, jax.Array]:
    """Mean and population variance over `axes`, which are kept. Two passes, so that an offset costs no accuracy."""
    mean = x.mean(axes, keepdims=True)
    return mean, jnp.square(x - mean).mean(axes, keepdims=True)


class LayerNorm(nnx.Module):
    """(x - mean) / sqrt(variance + epsilon) · scale + bias, over the trailing axes of size `shape`.

    `nnx.LayerNorm` defaults to epsilon 1e-6 and a one-pass variance.
    """

    def __init__(self, shape: int | tuple[int, ...], *, epsilon: float = 1e-5) -> None:
        self.epsilon = epsilon
        self.scale = nnx.Param(jnp.ones(shape, jnp.float32))
        self.bias = nnx.Param(jnp.zeros(shape, jnp.float32))

    def __call__(self, x: jax.Array) -> jax.Array:
        mean, variance = moments(x, tuple(range(-self.scale.ndim, 0)))
        return (x - mean) * jax.lax.rsqrt(variance + self.epsilon) * self.scale[...] + self.bias[...]


class BatchNorm(nnx.Module):
    """Normalises each channel of `[..., C]` over all the other axes.

    As in torch, `momentum` is the share of the *new* statistics, and the variance that is stored is the unbiased one.
    `nnx.BatchNorm` takes the share of the old ones, and stores the biased variance.
    """

    def __init__(self, num_features: int, *, epsilon: float = 1e-5, momentum: float = 0.1) -> None:
        self.epsilon = epsilon
        self.momentum = momentum
        self.use_running_average = False
        self.scale = nnx.Param(jnp.ones(num_features, jnp.float32))
        self.bias = nnx.Param(jnp.zeros(num_features, jnp.float32))
        self.mean = nnx.BatchStat(jnp.zeros(num_features, jnp.float32))
        self.var = nnx.BatchStat(jnp.ones(num_features, jnp.float32))

    def __call__(self, x: jax.Array, *, use_running_average: bool | None = None) -> jax.Array:
        if self.use_running_average if use_running_average is None else use_running_average:
            mean, variance = self.mean[...], self.var[...]
        else:
            mean, variance = self._observe(x)
        return (x - mean) * jax.lax.rsqrt(variance + self.epsilon) * self.scale[...] + self.bias[...]

    def set_view(self, use_running_average: bool | None = None) -> None:
        """Lets `nnx.view` set the mode."""
        if use_running_average is not None:
            self.use_running_average = use_running_average

    def _observe(self, x: jax.Array) -> tuple[jax.Array, jax.Array]:
        count = math.prod(x.shape[:-1])
        if count < 2:
            raise ValueError(f"BatchNorm needs more than one value a channel to train, got an input of {x.shape}.")
        mean, variance = moments(x, tuple(range(x.ndim - 1)))
        self._track(mean, variance, count)
        return mean, variance

    def _track(self, mean: jax.Array, variance: jax.Array, count: int) -> None:
        for running, seen in ((self.mean, mean), (self.var, variance * (count / (count - 1)))):
            blend = (1 - self.momentum) * running[...] + self.momentum * jax.lax.stop_gradient(seen.ravel())
            running[...] = blend.astype(running.dtype)
