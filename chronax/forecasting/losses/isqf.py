"""The incremental spline quantile function (Park et al., 2022): a distribution that is given by its quantiles."""

from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from chronax.forecasting.losses.base import StepWeights
from chronax.forecasting.losses.distribution import Distribution, Unit
from chronax.forecasting.scalers import Scaling
from chronax.layers.activations import softplus
from chronax.layers.options import at_least, choose

_LEAST = 1e-4  # of a step between knots, a tail's rate, and a piece's share

Function = Callable[[jax.Array], jax.Array]
# How outputs become the first knot, and the values that must be positive.
_FORMS: dict[str, tuple[Function, Function]] = {
    "softplus": (lambda x: x, softplus),
    "positive": (lambda x: softplus(x) + _LEAST, softplus),
    "absolute": (lambda x: x, jnp.abs),
}


class _Curve(NamedTuple):
    """A quantile function. Straight piece i starts at the level `x[..., i]` and the value `y[..., i]`."""

    x: Any
    dx: Any
    y: Any
    dy: Any
    lowest: Any  # the values at which the tails start
    highest: Any
    left: Any  # the scales of the tails
    right: Any


class ISQF(Distribution):
    """The model gives a knot: the quantile at each of `levels`. `num_pieces` straight lines join each two knots.

    The tails are exponential. The last two parameters shift and scale the whole curve. Its "log-likelihood" is
    -softplus(CRPS) - log(scale), where the CRPS, twice the pinball loss over all levels, is taken before that.

    `form` is "softplus". Older releases of neuralforecast had "positive" and "absolute".
    """

    order = "series"

    def __init__(
        self,
        levels: Sequence[float],
        *,
        num_pieces: int = 5,
        form: str = "softplus",
        horizon_weight: StepWeights = None,
    ) -> None:
        super().__init__(horizon_weight=horizon_weight)
        at_least(1, num_pieces=num_pieces, levels=len(levels))
        choose("form", form, _FORMS)
        self.levels, self.num_pieces, self.form = tuple(sorted(map(float, levels))), num_pieces, form
        self.pieces = (len(levels) - 1) * num_pieces
        self.outputs = 2 * self.pieces + 2 + len(levels)

    @property
    def units(self) -> Mapping[str, Unit]:
        spline = [f"spline_{part}_{index + 1}" for part in ("knot", "height") for index in range(self.pieces)]
        knots = [f"quantile_knot_{index + 1}" for index in range(len(self.levels))]
        shape = dict.fromkeys([*spline, "beta_l", "beta_r", *knots], Unit.NONE)
        return shape | {"loc": Unit.LOCATION, "scale": Unit.SPREAD}

    @property
    def meaning(self) -> Hashable:
        return super().meaning, self.form, tuple(round(level, 6) for level in self.levels)

    def parameters(self, raw: jax.Array, scaling: Scaling) -> jax.Array:
        first_knot, positive = _FORMS[self.form]
        spline, rates, first, steps = jnp.split(raw, 2 * self.pieces + np.array([0, 2, 3]), axis=-1)
        knots = jnp.concatenate([first_knot(first), positive(steps) + _LEAST], -1).cumsum(-1)
        shift, scale = (jnp.broadcast_to(x[..., None], first.shape) for x in scaling)
        return jnp.concatenate([spline, positive(rates) + _LEAST, knots, shift, scale], -1)

    def log_density(self, y: jax.Array, parameters: jax.Array) -> jax.Array:
        shift, scale = parameters[..., -2], parameters[..., -1]
        z, curve = (y - shift) / scale, self._curve(parameters)
        error = z[..., None] - curve.y
        below = jnp.clip(error / curve.dy, 0, 1)  # the share of each piece that lies under z
        weighted = curve.x * (error - curve.dy / 2) + curve.dx * (error / 2 - curve.dy / 3)
        above = (1 - below) * (error - (1 + below) * curve.dy / 2)
        left = _tail_pinball(z - curve.lowest, curve.left, self.levels[0])
        right = _tail_pinball(curve.highest - z, curve.right, 1 - self.levels[-1])
        return -softplus(2 * ((curve.dx * (weighted - above)).sum(-1) + left + right)) - jnp.log(scale)

    def mean(self, parameters: Any) -> Any:
        curve = self._curve(parameters)
        tails = self.levels[0] * (curve.lowest - curve.left) + (1 - self.levels[-1]) * (curve.highest + curve.right)
        return parameters[..., -2] + parameters[..., -1] * ((curve.dx * (curve.y + curve.dy / 2)).sum(-1) + tails)

    def quantile(self, level: float, parameters: np.ndarray) -> np.ndarray:
        curve = self._curve(parameters)
        value = curve.lowest + (curve.dy * np.clip((level - curve.x) / curve.dx, 0, 1)).sum(-1)
        value += curve.left * min(np.log(level / self.levels[0]), 0)
        value -= curve.right * min(np.log((1 - level) / (1 - self.levels[-1])), 0)
        return parameters[..., -2] + parameters[..., -1] * value

    def _curve(self, parameters: Any) -> _Curve:
        xp, pieces = parameters.__array_namespace__(), self.pieces
        knots = parameters[..., 2 * pieces + 2 : -2]

        def divide(ends: Any, scores: Any) -> list[Any]:
            """Where each piece starts and how long it is, when a softmax of `scores` shares out each interval."""
            grouped = scores.reshape(*scores.shape[:-1], len(self.levels) - 1, self.num_pieces)
            shares = xp.exp(grouped - grouped.max(-1, keepdims=True))
            shares = (shares / shares.sum(-1, keepdims=True) + _LEAST) / (1 + self.num_pieces * _LEAST)
            lengths = shares * xp.diff(ends)[..., None]
            return [x.reshape(scores.shape) for x in (ends[..., :-1, None] + lengths.cumsum(-1) - lengths, lengths)]

        x, dx = divide(xp.asarray(self.levels, dtype=parameters.dtype), parameters[..., :pieces])
        y, dy = divide(knots, parameters[..., pieces : 2 * pieces])
        left, right = 1 / parameters[..., 2 * pieces], 1 / parameters[..., 2 * pieces + 1]
        return _Curve(x, dx, y, dy, knots[..., 0], knots[..., -1], left, right)


def _tail_pinball(inside: jax.Array, scale: jax.Array, mass: float) -> jax.Array:
    """The pinball loss, integrated over the levels of a tail, for a target that is `inside` from where it starts."""
    depth = jnp.minimum(inside / scale, 0)
    beyond = mass * jnp.exp(depth)  # the mass of the tail that lies beyond the target
    return mass**2 * (inside / 2 + scale / 4) - (mass - beyond) * (inside + scale) - scale * beyond * depth
