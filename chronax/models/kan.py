"""The Kolmogorov-Arnold network (Liu et al., 2024): every connection is a learned curve of its input."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise

import jax
import jax.numpy as jnp
from flax import nnx

from chronax.layers import Constant
from chronax.layers.initializers import Uniform
from chronax.layers.options import at_least
from chronax.models.base import Options
from chronax.models.dialects import dialect_named
from chronax.models.sized import SizedModel, flattened
from chronax.models.windows import Windows


@dataclass(frozen=True)
class Dialect:
    always_scales: bool
    """Whether `enable_standalone_scale_spline=False` is ignored."""


DIALECTS = {"default": Dialect(always_scales=False), "neuralforecast": Dialect(always_scales=True)}


def b_splines(x: jax.Array, knots: jax.Array, order: int) -> jax.Array:
    """The B-splines of degree `order` on `knots: [C, K]` at `x: [B, C]`, as `[B, C, K - order - 1]`."""
    x, knots = x[:, None], knots.T  # with the long axis last, XLA vectorises the recursion
    splines = ((knots[:-1] <= x) & (x < knots[1:])).astype(x.dtype)
    for degree in range(1, order + 1):  # the recursion of Cox and de Boor
        starts, ends = knots[:-degree], knots[degree:]
        shares = splines / (ends - starts)
        splines = ((x - starts) * shares)[:, :-1] + ((ends - x) * shares)[:, 1:]
    return jax.lax.optimization_barrier(splines).mT


class SplineLayer(nnx.Module):
    """y[o] = Σ base_weight[o, i] · silu(x[i]) + spline_scaler[o, i] · spline[o, i](x[i]).

    Each spline starts as the smallest one through noise at the grid's points. Without `scaler`, that is multiplied by
    `scale_spline`, and there is no `spline_scaler`.
    """

    def __init__(
        self,
        in_features: int,
        out_features: int,
        *,
        grid_size: int,
        grid_range: Sequence[float],
        order: int,
        scale_noise: float,
        scale_base: float,
        scale_spline: float,
        scaler: bool,
        rngs: nnx.Rngs,
    ) -> None:
        def weight(scale: float) -> nnx.Param:
            bound = math.sqrt(6 / (1 + 5 * scale**2) / in_features)
            return nnx.Param(Uniform(bound)(rngs.params(), (out_features, in_features)))

        low, high = grid_range
        knots = jnp.arange(-order, grid_size + order + 1, dtype=jnp.float32) * ((high - low) / grid_size) + low
        at_points = b_splines(knots[order:-order, None], knots[None], order)[:, 0]
        noise = Uniform(scale_noise / grid_size / 2)(rngs.params(), (out_features, in_features, grid_size + 1))
        self.order = order
        self.grid = Constant(jnp.tile(knots, (in_features, 1)))
        self.base_weight = weight(scale_base)
        self.spline_weight = nnx.Param(noise @ jnp.linalg.pinv(at_points).T * (1 if scaler else scale_spline))
        self.spline_scaler = weight(scale_spline) if scaler else None

    def __call__(self, x: jax.Array) -> jax.Array:
        coefficients = self.spline_weight[...]
        if self.spline_scaler is not None:
            coefficients = coefficients * self.spline_scaler[..., None]
        curves = jnp.inner(flattened(b_splines(x, self.grid[...], self.order)), flattened(coefficients))
        return jnp.inner(jax.nn.silu(x), self.base_weight[...]) + curves


class KAN(SizedModel):
    """Univariate windows -> `[B, h, outputs]`. `hidden_size` is one width, or a list with one for each hidden layer.

    A spline has `grid_size` pieces within `grid_range`, and fades to zero outside it. The grid is fixed, as it is in
    neuralforecast's training, so `grid_eps` has no effect. The "neuralforecast" dialect takes
    `enable_standalone_scale_spline` to be true.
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
        grid_size: int = 5,
        spline_order: int = 3,
        scale_noise: float = 0.1,
        scale_base: float = 1.0,
        scale_spline: float = 1.0,
        enable_standalone_scale_spline: bool = True,
        grid_eps: float = 0.02,
        grid_range: Sequence[float] = (-1, 1),
        n_hidden_layers: int = 1,
        hidden_size: int | Sequence[int] = 512,
        dialect: str = "default",
        rngs: nnx.Rngs,
    ) -> None:
        super().__init__(h, input_size, outputs, futr=futr_exog_size, hist=hist_exog_size, stat=stat_exog_size)
        hidden = [hidden_size] * n_hidden_layers if isinstance(hidden_size, int) else hidden_size
        at_least(0, n_hidden_layers=n_hidden_layers)
        at_least(1, grid_size=grid_size, spline_order=spline_order, hidden_size=min(hidden, default=1))
        if len(hidden) != n_hidden_layers:
            raise ValueError(f"hidden_size needs a width for each of {n_hidden_layers} hidden layers, got {hidden}.")
        if len(grid_range) != 2 or grid_range[0] >= grid_range[1]:
            raise ValueError(f"grid_range must be a low and a higher value, got {grid_range}.")
        self.layers = nnx.List(
            SplineLayer(
                *pair,
                grid_size=grid_size,
                grid_range=grid_range,
                order=spline_order,
                scale_noise=scale_noise,
                scale_base=scale_base,
                scale_spline=scale_spline,
                scaler=dialect_named(dialect, DIALECTS).always_scales or enable_standalone_scale_spline,
                rngs=rngs,
            )
            for pair in pairwise([self.n_values, *hidden, h * outputs])
        )

    @classmethod
    def upstream_bugs(cls, options: Options) -> list[str]:
        return ["Each spline has a scale of its own, whatever enable_standalone_scale_spline says."]

    def __call__(self, windows: Windows) -> jax.Array:
        x = flattened(*self._read(windows))
        for layer in self.layers:
            x = layer(x)
        return x.reshape(len(x), self.h, self.outputs)
