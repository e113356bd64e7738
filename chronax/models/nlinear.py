"""NLinear (Zeng et al., 2023)."""

import jax
from flax import nnx

from chronax.layers import Linear
from chronax.models.sized import SizedModel
from chronax.models.windows import Windows


class NLinear(SizedModel):
    """The last value plus a linear map of the window's differences from it. `Windows` -> `[B, h, outputs]`."""

    def __init__(self, h: int, input_size: int, *, outputs: int = 1, rngs: nnx.Rngs) -> None:
        super().__init__(h, input_size, outputs)
        self.linear = Linear(input_size, h * outputs, rngs=rngs)

    def __call__(self, windows: Windows) -> jax.Array:
        y = self._read(windows).y[..., 0]
        last = y[:, -1:]
        return (last + self.linear(y - last)).reshape(len(y), self.h, self.outputs)
