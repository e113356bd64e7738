"""The dense layer."""

from typing import Any

import jax
from flax import nnx

from chronax.layers.initializers import Normal, fan_in_uniform


class Linear(nnx.Linear):
    """`nnx.Linear` that starts as torch's does. It also stands for a 1-tap convolution.

    With `init`, the kernel is drawn from that, and the bias starts at zero.
    """

    def __init__(
        self, in_features: int, out_features: int, *, use_bias: bool = True, init: Normal | None = None, rngs: nnx.Rngs
    ) -> None:
        kernel, bias = (init, Normal(0.0)) if init else (fan_in_uniform(in_features),) * 2
        super().__init__(in_features, out_features, use_bias=use_bias, kernel_init=kernel, bias_init=bias, rngs=rngs)

    def __call__(self, inputs: jax.Array, out_sharding: Any = None) -> jax.Array:
        if inputs.ndim <= 2 or out_sharding is not None:
            return super().__call__(inputs, out_sharding)
        # On a CPU, the gradients of a product of two plain matrices take less time.
        return super().__call__(jax.lax.collapse(inputs, 0, -1)).reshape(*inputs.shape[:-1], self.out_features)
