"""The ways to shorten a window `[B, L, N]` by a whole factor, again and again."""

from collections.abc import Callable

import jax
from flax import nnx

from chronax.layers.circular import TAPS, circular_convolution
from chronax.layers.initializers import fan_in_uniform


def pyramid(shorten: Callable[[jax.Array], jax.Array], y: jax.Array, times: int) -> list[jax.Array]:
    """`y`, and `times` further scales, each shortened from the one before."""
    scales = [y]
    for _ in range(times):
        scales.append(shorten(scales[-1]))
    return scales


class RandomConvolutions(nnx.Module):
    """A source of strided circular convolutions. neuralforecast draws one for each forecast, and trains none."""

    def __init__(self, n_series: int, stride: int, *, rngs: nnx.Rngs) -> None:
        self.n_series, self.stride = n_series, stride
        self.rngs = rngs["sample"].fork()

    def draw(self, dtype: jax.typing.DTypeLike) -> Callable[[jax.Array], jax.Array]:
        weight = fan_in_uniform(TAPS * self.n_series)(self.rngs(), (self.n_series, self.n_series, TAPS), dtype)
        return lambda x: circular_convolution(x, weight.T, stride=self.stride)
