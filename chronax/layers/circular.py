"""Convolution over a sequence whose ends are joined, and the distilling layer built on it."""

import jax
import jax.numpy as jnp
from flax import nnx

from chronax.layers.activations import elu
from chronax.layers.initializers import Normal, Uniform, fan_in_uniform
from chronax.layers.norms import BatchNorm
from chronax.layers.sequences import check_sequence

TAPS = 3


def circular_convolution(x: jax.Array, kernel: jax.Array, *, padding: int = 1, stride: int = 1) -> jax.Array:
    """`[B, L, C]` and `[3, C, D]` as one matrix product, which is faster on a CPU than XLA's convolution."""
    ring = jnp.pad(x, ((0, 0), (padding, padding), (0, 0)), mode="wrap")
    length = ring.shape[1] - TAPS + 1
    taps = jnp.concatenate([ring[:, tap : tap + length : stride] for tap in range(TAPS)], axis=-1)
    flat = jax.lax.collapse(taps, 0, 2) @ jax.lax.collapse(kernel, 0, 2)
    return flat.reshape(*taps.shape[:2], kernel.shape[-1])


class CircularConv(nnx.Conv):
    """A 3-tap convolution from `[B, L, C]` to `[B, L + 2·padding - 2, D]`, padded with the sequence's other end.

    With a `stride`, it gives only every so many steps of that.
    """

    def __init__(
        self,
        in_features: int,
        out_features: int,
        *,
        padding: int = 1,
        stride: int = 1,
        use_bias: bool = True,
        kernel_init: Normal | Uniform | None = None,
        rngs: nnx.Rngs,
    ) -> None:
        if min(in_features, out_features, padding) < 1:
            raise ValueError(
                f"A circular convolution's channels and padding must be at least 1, "
                f"got {in_features} in, {out_features} out and padding {padding}."
            )
        init = fan_in_uniform(TAPS * in_features)
        super().__init__(
            in_features,
            out_features,
            TAPS,
            padding="CIRCULAR",
            use_bias=use_bias,
            kernel_init=kernel_init or init,
            bias_init=init,
            rngs=rngs,
        )
        self.wrap, self.stride = padding, stride

    def __call__(self, inputs: jax.Array, out_sharding: None = None) -> jax.Array:
        check_sequence("The input of a convolution", inputs, self.in_features)
        outputs = circular_convolution(inputs, self.kernel[...], padding=self.wrap, stride=self.stride)
        return outputs if self.bias is None else outputs + self.bias[...]


class ConvLayer(nnx.Module):
    """Informer's distilling: circular convolution, BatchNorm, ELU, then the maximum of 3 steps at every second step.

    `[B, L, C]` becomes `[B, (L - 1) // 2 + padding, C]`.
    """

    def __init__(self, c_in: int, *, rngs: nnx.Rngs, padding: int = 1) -> None:
        self.downConv = CircularConv(c_in, c_in, padding=padding, rngs=rngs)
        self.norm = BatchNorm(c_in)

    def __call__(self, x: jax.Array, *, use_running_average: bool | None) -> jax.Array:
        x = elu(self.norm(self.downConv(x), use_running_average=use_running_average))
        return nnx.max_pool(x, (3,), strides=(2,), padding=((1, 1),))
