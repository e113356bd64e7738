"""NHITS (Challu et al., 2023): each block reads the window at its own rate and forecasts at its own rate."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx

from chronax.layers.options import at_least, choose
from chronax.layers.resampling import GroupMax, GroupMean, cubic_weights, linear_weights, nearest_weights
from chronax.models.base import ForecastModel, Options
from chronax.models.dialects import dialect_named
from chronax.models.inputs import exogenous
from chronax.models.residual_stacks import MLP_UNITS, check_stacks, coefficient_network, doubly_residual
from chronax.models.windows import Windows


@dataclass(frozen=True)
class Dialect:
    """`rounded_nearest`: in float32, "nearest" gives some steps the knot before theirs, as at h=82 with 2 knots."""

    rounded_nearest: bool = False


DIALECTS = {"default": Dialect(), "neuralforecast": Dialect(rounded_nearest=True)}
_POOLS: dict[str, type[GroupMax | GroupMean]] = {"MaxPool1d": GroupMax, "AvgPool1d": GroupMean}
_WEIGHTS = {"linear": linear_weights, "nearest": nearest_weights, "cubic": cubic_weights}


class InterpolationBasis(nnx.Module):
    """θ `[B, L + Q·K]` -> the backcast `[B, L]` as it stands, and K knots an output stretched to `[B, h, Q]`."""

    def __init__(self, input_size: int, h: int, outputs: int, mode: str, dialect: Dialect) -> None:
        self.input_size, self.h, self.outputs, self.dialect = input_size, h, outputs, dialect
        self.mode = "cubic" if "cubic" in mode else mode  # neuralforecast also takes names such as "cubic-16"
        choose("interpolation_mode", self.mode, _WEIGHTS)

    def __call__(self, theta: jax.Array) -> tuple[jax.Array, jax.Array]:
        backcast, rest = jnp.split(theta, [self.input_size], axis=1)
        knots = rest.reshape(len(theta), self.outputs, -1)
        return backcast, (knots @ self._weights(knots).astype(knots.dtype)).mT

    def _weights(self, knots: jax.Array) -> np.ndarray:
        if self.mode == "nearest" and self.dialect.rounded_nearest:
            return nearest_weights(knots.shape[-1], self.h, rounding=jnp.promote_types(knots.dtype, np.float32))
        return _WEIGHTS[self.mode](knots.shape[-1], self.h)


class NHITSBlock(nnx.Module):
    """(backcast, forecast) = basis(MLP(pooled residual, pooled historic, pooled future, static features))."""

    def __init__(self, pooling: GroupMax | GroupMean, layers: nnx.Sequential, basis: InterpolationBasis) -> None:
        self.pooling_layer, self.layers, self.basis = pooling, layers, basis

    def __call__(
        self, residual: jax.Array, futr: jax.Array | None, hist: jax.Array | None, stat: jax.Array | None
    ) -> tuple[jax.Array, jax.Array]:
        series = [x for x in (residual[..., None], hist, futr) if x is not None]
        features = [self.pooling_layer(x).reshape(len(x), -1) for x in series] + ([] if stat is None else [stat])
        return self.basis(self.layers(jnp.concatenate(features, axis=1)))


class NHITS(ForecastModel):
    """`Windows` -> `[B, h, outputs]`.

    The blocks of stack i pool their inputs by `n_pool_kernel_size[i]` and forecast h // `n_freq_downsample[i]` knots.
    """

    def __init__(
        self,
        h: int,
        input_size: int,
        *,
        futr_exog_size: int = 0,
        hist_exog_size: int = 0,
        stat_exog_size: int = 0,
        outputs: int = 1,
        stack_types: Sequence[str] = ("identity", "identity", "identity"),
        n_blocks: Sequence[int] = (1, 1, 1),
        mlp_units: Sequence[Sequence[int]] = MLP_UNITS,
        n_pool_kernel_size: Sequence[int] = (2, 2, 1),
        n_freq_downsample: Sequence[int] = (4, 2, 1),
        pooling_mode: str = "MaxPool1d",
        interpolation_mode: str = "linear",
        dropout_prob_theta: float = 0.0,
        activation: str = "ReLU",
        dialect: str = "default",
        rngs: nnx.Rngs,
    ) -> None:
        at_least(1, h=h, input_size=input_size, outputs=outputs)
        at_least(0, futr_exog_size=futr_exog_size, hist_exog_size=hist_exog_size, stat_exog_size=stat_exog_size)
        check_stacks(stack_types, n_blocks, n_pool_kernel_size=n_pool_kernel_size, n_freq_downsample=n_freq_downsample)
        if set(stack_types) != {"identity"}:
            raise ValueError(f"Every one of stack_types must be 'identity', got {stack_types}. NBEATS has others.")
        self.h, self.input_size, self.outputs = h, input_size, outputs
        self.futr_exog_size, self.hist_exog_size, self.stat_exog_size = futr_exog_size, hist_exog_size, stat_exog_size

        def block(pool: int, stride: int) -> NHITSBlock:
            past, whole = math.ceil(input_size / pool), math.ceil((input_size + h) / pool)
            layers = coefficient_network(
                past * (1 + hist_exog_size) + whole * futr_exog_size + stat_exog_size,
                input_size + outputs * max(h // stride, 1),
                mlp_units=mlp_units,
                activation=activation,
                dropout=dropout_prob_theta,
                rngs=rngs,
            )
            basis = InterpolationBasis(input_size, h, outputs, interpolation_mode, dialect_named(dialect, DIALECTS))
            return NHITSBlock(choose("pooling_mode", pooling_mode, _POOLS)(pool), layers, basis)

        stacks = zip(stack_types, n_blocks, n_pool_kernel_size, n_freq_downsample, strict=False)
        self.blocks = nnx.List([block(pool, stride) for _, count, pool, stride in stacks for _ in range(count)])

    @classmethod
    def upstream_bugs(cls, options: Options) -> list[str]:
        return ["Its nearest-knot interpolation gives some steps the knot before theirs, through float32 rounding."]

    def __call__(self, windows: Windows) -> jax.Array:
        futr = exogenous(windows, "futr_exog", None, self.input_size + self.h, self.futr_exog_size)
        hist = exogenous(windows, "hist_exog", None, self.input_size, self.hist_exog_size)
        stat = exogenous(windows, "stat_exog", None, self.stat_exog_size)
        return doubly_residual(self.blocks, windows, self.input_size, futr, hist, stat)
