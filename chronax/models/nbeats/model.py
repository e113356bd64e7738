"""NBEATS: each block's backcast and forecast are combinations of its stack's curves."""

from collections.abc import Callable, Sequence

import jax
import jax.numpy as jnp
from flax import nnx

from chronax.layers import Constant
from chronax.layers.options import at_least, choose
from chronax.models.base import ForecastModel, Options
from chronax.models.nbeats.bases import seasonal_curves, trend_curves
from chronax.models.residual_stacks import MLP_UNITS, check_stacks, coefficient_network, doubly_residual
from chronax.models.windows import Windows


class IdentityBasis(nnx.Module):
    """θ `[B, L + h·Q]` is itself the backcast `[B, L]` and the forecast `[B, h, Q]`."""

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


class NBEATSBlock(nnx.Module):
    """(backcast, forecast) = basis(MLP(residual))."""

    def __init__(self, layers: nnx.Sequential, basis: IdentityBasis | CurveBasis) -> None:
        self.layers, self.basis = layers, basis

    def __call__(self, residual: jax.Array) -> tuple[jax.Array, jax.Array]:
        return self.basis(self.layers(residual))


class NBEATS(ForecastModel):
    """`Windows` -> `[B, h, outputs]`.

    A "trend" stack has `n_basis + 1` curves of the family `basis`, a "seasonality" stack has sinusoids, and an
    "identity" stack is free. With `shared_weights`, a stack applies one block `n_blocks[i]` times.
    """

    unread_options = ("n_polynomials",)

    def __init__(
        self,
        h: int,
        input_size: int,
        *,
        outputs: int = 1,
        n_harmonics: int = 2,
        n_basis: int = 2,
        basis: str = "polynomial",
        stack_types: Sequence[str] = ("identity", "trend", "seasonality"),
        n_blocks: Sequence[int] = (1, 1, 1),
        mlp_units: Sequence[Sequence[int]] = MLP_UNITS,
        dropout_prob_theta: float = 0.0,
        activation: str = "ReLU",
        shared_weights: bool = False,
        rngs: nnx.Rngs,
    ) -> None:
        at_least(1, h=h, input_size=input_size, outputs=outputs)
        check_stacks(stack_types, n_blocks)
        if h == 1 and {"trend", "seasonality"} & set(stack_types):
            raise ValueError("A trend or seasonality stack needs h of at least 2, got 1. Use 'identity' stack_types.")
        self.h, self.input_size, self.outputs = h, input_size, outputs

        def trend() -> CurveBasis:
            return CurveBasis(trend_curves(basis, n_basis, input_size), trend_curves(basis, n_basis, h), outputs)

        def seasonality() -> CurveBasis:
            at_least(1, n_harmonics=n_harmonics)
            past = seasonal_curves(n_harmonics, h, range(0, -input_size, -1))  # the residual is newest first
            return CurveBasis(past, seasonal_curves(n_harmonics, h, range(h)), outputs)

        bases: dict[str, Callable[[], IdentityBasis | CurveBasis]] = {
            "identity": lambda: IdentityBasis(input_size, h, outputs),
            "trend": trend,
            "seasonality": seasonality,
        }

        def block(kind: str) -> NBEATSBlock:
            curves = choose("Each of stack_types", kind, bases)()
            layers = coefficient_network(
                input_size,
                curves.n_theta,
                mlp_units=mlp_units,
                activation=activation,
                dropout=dropout_prob_theta,
                rngs=rngs,
            )
            return NBEATSBlock(layers, curves)

        blocks: list[NBEATSBlock] = []
        for kind, count in zip(stack_types, n_blocks, strict=False):
            blocks += [block(kind)] * count if shared_weights else [block(kind) for _ in range(count)]
        self.blocks = nnx.List(blocks)

    @classmethod
    def table_sizes(cls, options: Options) -> dict[str, int]:
        steps = options["h"] + options["input_size"]
        curves = {"trend": ("n_basis", 1), "seasonality": ("n_harmonics", options["h"])}
        used = [curves[stack] for stack in curves if stack in options["stack_types"]]
        return {name: options[name] * each * steps for name, each in used if name in options}

    def __call__(self, windows: Windows) -> jax.Array:
        return doubly_residual(self.blocks, windows, self.input_size)
