"""Blocks, and the bases that turn a block's coefficients θ into a backcast `[B, L]` and a forecast `[B, h, Q]`."""

import jax
import jax.numpy as jnp
from flax import nnx

from chronax.layers import Constant
from chronax.models.sized import by_step, flattened


class IdentityBasis(nnx.Module):
    """θ `[B, L + h·Q]` is itself the backcast and the forecast."""

    def __init__(self, input_size: int, h: int, outputs: int) -> None:
        self.input_size, self.h = input_size, h
        self.n_theta = input_size + h * outputs

    def __call__(self, theta: jax.Array) -> tuple[jax.Array, jax.Array]:
        backcast, forecast = jnp.split(theta, [self.input_size], axis=1)
        return backcast, forecast.reshape(len(theta), self.h, -1)


class CurveBasis(nnx.Module):
    """θ `[B, P + P·Q]` weighs P curves `[P, L]` into the backcast, and P curves `[P, h]` into each of Q forecasts."""

    def __init__(self, past: jax.Array, future: jax.Array, outputs: int) -> None:
        self.backcast_basis = Constant(past)
        self.forecast_basis = Constant(future)
        self.n_theta = len(past) * (1 + outputs)

    def __call__(self, theta: jax.Array) -> tuple[jax.Array, jax.Array]:
        curves = self.backcast_basis.shape[0]
        past, future = jnp.split(theta, [curves], axis=1)
        forecast = future.reshape(len(theta), curves, -1).mT @ self.forecast_basis[...]
        return past @ self.backcast_basis[...], forecast.mT


class ExogenousBasis(nnx.Module):
    """θ `[B, 2·P]` weighs P future and static features into a forecast `[B, h, 1]` for all outputs, and the backcast.

    A block's residual runs from the newest step to the oldest, and so does the backcast unless `oldest_first`.
    """

    def __init__(self, input_size: int, h: int, features: int, *, oldest_first: bool) -> None:
        self.input_size, self.h, self.oldest_first = input_size, h, oldest_first
        self.n_theta = 2 * features

    def __call__(self, theta: jax.Array, futr: jax.Array | None, stat: jax.Array | None) -> tuple[jax.Array, jax.Array]:
        curves = by_step(jnp.zeros((len(theta), self.input_size + self.h, 0), theta.dtype), futr, stat)
        future, past = jnp.split(theta[..., None], 2, axis=1)
        backcast = (curves[:, : self.input_size] @ past)[..., 0]
        return backcast if self.oldest_first else backcast[:, ::-1], curves[:, self.input_size :] @ future


Basis = IdentityBasis | CurveBasis | ExogenousBasis


class NBEATSBlock(nnx.Module):
    """(backcast, forecast) = basis(MLP(residual, historic, future and static features))."""

    def __init__(self, layers: nnx.Sequential, basis: Basis) -> None:
        self.layers, self.basis = layers, basis

    def __call__(
        self, residual: jax.Array, hist: jax.Array | None, futr: jax.Array | None, stat: jax.Array | None
    ) -> tuple[jax.Array, jax.Array]:
        theta = self.layers(flattened(residual, hist, futr, stat))
        return self.basis(theta, futr, stat) if isinstance(self.basis, ExogenousBasis) else self.basis(theta)
