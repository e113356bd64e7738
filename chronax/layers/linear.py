"""The dense layer."""

from flax import nnx

from chronax.layers.initializers import fan_in_uniform


class Linear(nnx.Linear):
    """`nnx.Linear` that starts as torch's does. It also stands for a 1-tap convolution."""

    def __init__(self, in_features: int, out_features: int, *, use_bias: bool = True, rngs: nnx.Rngs) -> None:
        init = fan_in_uniform(in_features)
        super().__init__(in_features, out_features, use_bias=use_bias, kernel_init=init, bias_init=init, rngs=rngs)
