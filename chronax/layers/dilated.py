"""Convolution along time whose taps lie several steps apart."""

import jax
import jax.numpy as jnp
from flax import nnx

from chronax.layers.initializers import fan_in_uniform
from chronax.layers.options import at_least
from chronax.layers.sequences import check_sequence


class DilatedConv(nnx.Conv):
    """y[t] = bias + Σ x[t + tap · dilation] · kernel[tap], from `[B, L, C]` padded with (before, after) zeros.

    If `depthwise`, each channel has taps of its own and reads no other. Otherwise it runs as one matrix product, which
    is faster on a CPU than XLA's convolution.
    """

    def __init__(
        self,
        in_features: int,
        out_features: int,
        kernel_size: int,
        *,
        padding: tuple[int, int],
        dilation: int = 1,
        depthwise: bool = False,
        rngs: nnx.Rngs,
    ) -> None:
        at_least(1, in_features=in_features, out_features=out_features, kernel_size=kernel_size, dilation=dilation)
        groups = in_features if depthwise else 1
        init = fan_in_uniform(kernel_size * in_features // groups)
        super().__init__(
            in_features,
            out_features,
            kernel_size,
            feature_group_count=groups,
            kernel_init=init,
            bias_init=init,
            rngs=rngs,
        )
        self.zeros, self.dilation, self.depthwise = padding, dilation, depthwise

    def __call__(self, inputs: jax.Array, out_sharding: None = None) -> jax.Array:
        check_sequence("The input of a convolution", inputs, self.in_features)
        padded, kernel = jnp.pad(inputs, ((0, 0), self.zeros, (0, 0))), self.kernel[...]
        starts = range(0, len(kernel) * self.dilation, self.dilation)
        length = padded.shape[1] - starts[-1]
        taps = [padded[:, start : start + length] for start in starts]
        bias = jnp.asarray(self.bias)
        if self.depthwise:
            return sum((tap * weights for tap, weights in zip(taps, kernel, strict=True)), bias)
        flat = jax.lax.collapse(jnp.concatenate(taps, axis=-1), 0, 2) @ jax.lax.collapse(kernel, 0, 2)
        return flat.reshape(len(inputs), length, self.out_features) + bias


class CausalConv(nnx.Module):
    """`[B, L, C]` -> `[B, L, D]`, where a step reads only itself and earlier steps."""

    def __init__(
        self,
        in_features: int,
        out_features: int,
        kernel_size: int,
        *,
        dilation: int = 1,
        depthwise: bool = False,
        rngs: nnx.Rngs,
    ) -> None:
        reach = (kernel_size - 1) * dilation
        self.conv = DilatedConv(
            in_features,
            out_features,
            kernel_size,
            padding=(reach, reach),
            dilation=dilation,
            depthwise=depthwise,
            rngs=rngs,
        )

    def __call__(self, x: jax.Array) -> jax.Array:
        return self.conv(x)[:, : x.shape[1]]
