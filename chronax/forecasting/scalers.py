"""Window scalers: each window is scaled by the statistics of its own history."""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
from flax import nnx

from chronax.layers.options import choose

EPSILON = 1e-6
NORMAL_MAD = 0.6744897501960817  # the median absolute deviation of N(0, 1)


class Scaling(NamedTuple):
    """The statistics of windows `[B, T, ...]`, each `[B, 1, ...]`."""

    shift: jax.Array
    scale: jax.Array


def _lowest(x: jax.Array, seen: jax.Array) -> jax.Array:
    return jnp.where(seen, x, jnp.inf).min(1, keepdims=True)


def _lower_median(x: jax.Array, seen: jax.Array) -> jax.Array:
    middle = (seen.sum(1, keepdims=True) - 1) // 2
    return jnp.take_along_axis(jnp.sort(jnp.where(seen, x, jnp.inf), axis=1), middle, axis=1)


def _standard(x: jax.Array, seen: jax.Array) -> Scaling:
    # Measured from the lowest value, a constant window has a deviation of exactly 0 in any order of summation.
    base = _lowest(x, seen)
    mean = jnp.mean(x - base, 1, keepdims=True, where=seen)
    return Scaling(base + mean, jnp.sqrt(jnp.mean(jnp.square(x - base - mean), 1, keepdims=True, where=seen)))


def _robust(x: jax.Array, seen: jax.Array) -> Scaling:
    median = _lower_median(x, seen)
    deviation = _lower_median(jnp.abs(x - median), seen)
    return Scaling(median, jnp.where(deviation > 0, deviation, NORMAL_MAD * _standard(x, seen).scale))


def _range(x: jax.Array, seen: jax.Array) -> Scaling:
    lowest = _lowest(x, seen)
    return Scaling(lowest, -_lowest(-x, seen) - lowest)


def _same(z: jax.Array) -> jax.Array:
    return z


class Kind(NamedTuple):
    """A scaler is warp((x - shift) / scale)."""

    statistics: Callable[[jax.Array, jax.Array], Scaling] | None
    warp: Callable[[jax.Array], jax.Array] = _same
    unwarp: Callable[[jax.Array], jax.Array] = _same

    @property
    def averages(self) -> bool:
        """Whether its scale can come from a sum over the window."""
        return self.statistics in (_standard, _robust)


KINDS = {
    "identity": Kind(None),
    "standard": Kind(_standard),
    "revin": Kind(_standard),
    "robust": Kind(_robust),
    "invariant": Kind(_robust, jnp.arcsinh, jnp.sinh),
    "minmax": Kind(_range),
    "minmax1": Kind(_range, lambda z: 2 * z - 1, lambda z: (z + 1) / 2),
}


class WindowScaler(nnx.Module):
    """neuralforecast's `scaler_type`, along the second axis of `[B, T, ...]`.

    | Kind | Shift | Scale | Then |
    |---|---|---|---|
    | identity | 0 | 1 | |
    | standard, revin | mean | population deviation | |
    | robust | lower median | lower median of the distances to it; if 0, 0.6745 · deviation | |
    | invariant | as robust | as robust | arcsinh |
    | minmax | minimum | range | |
    | minmax1 | minimum | range | 2z - 1 |

    A scale of 0 becomes 1, and then 1e-6 is added. A window with no step seen counts as a window of zeros.
    revin learns a bias and a weight for each of `features` columns, of which only the first, the target's, is read.
    """

    def __init__(self, kind: str, *, features: int = 1) -> None:
        choose("scaler_type", kind, KINDS)
        self.kind = kind
        if kind == "revin":
            self.revin_bias = nnx.Param(jnp.zeros((1, 1, features, 1), jnp.float32))
            self.revin_weight = nnx.Param(jnp.ones((1, 1, features, 1), jnp.float32))

    def __call__(self, x: jax.Array, mask: jax.Array) -> tuple[jax.Array, Scaling]:
        """Scales all of `x` by its first `mask.shape[1]` steps, where `mask` is 1. The statistics carry no gradient."""
        history = jax.lax.stop_gradient(x[:, : mask.shape[1]])
        statistics = KINDS[self.kind].statistics
        if statistics is None:
            return x, Scaling(jnp.zeros_like(history[:, :1]), jnp.ones_like(history[:, :1]))
        seen = jnp.broadcast_to(mask >= 1, history.shape)
        blind = ~seen.any(1, keepdims=True)
        shift, scale = statistics(jnp.where(blind, 0, history), seen | blind)
        scaling = Scaling(shift, jnp.where(scale == 0, 1, scale) + EPSILON)
        return self.apply(x, scaling), scaling

    def for_outputs(self, scaling: Scaling) -> Scaling:
        """The statistics that take forecasts back to the data's units, given the target's."""
        if self.kind != "revin":
            return scaling
        bias, weight = self.revin_bias[0, 0, 0, 0], self.revin_weight[0, 0, 0, 0]
        return Scaling(scaling.shift + bias, scaling.scale * (jax.nn.relu(weight) + EPSILON))

    def apply(self, x: jax.Array, scaling: Scaling) -> jax.Array:
        return KINDS[self.kind].warp((x - scaling.shift) / scaling.scale)

    def invert(self, z: jax.Array, scaling: Scaling) -> jax.Array:
        return KINDS[self.kind].unwarp(z) * scaling.scale + scaling.shift
