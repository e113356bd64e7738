"""The NNX layers that equal torch's own, and start as they do. Any other layer gets a class to fill in."""

from collections.abc import Callable
from typing import Any

from torch import nn

from parity.porting.code import enclosed

Setting = Callable[..., str]  # the source for a setting of the module, or for an element of it
_RNGS = "rngs=rngs"
_ACTIVATIONS = (nn.ELU, nn.GELU, nn.Identity, nn.LeakyReLU, nn.PReLU, nn.ReLU, nn.SELU, nn.SiLU, nn.Sigmoid, nn.Tanh)


def ready_made(module: Any, setting: Setting) -> str | None:
    """The expression that builds the port of `module`, if there is a layer for it."""
    kind = type(module)
    if not all(weight.requires_grad for weight in module.parameters()):
        return None
    if kind in _ACTIVATIONS and module.extra_repr() == kind().extra_repr():
        return f'activation_layer("{kind.__name__}", {_RNGS})'
    if kind is nn.Linear:
        return enclosed("layers.Linear(", [setting("in_features"), setting("out_features"), *_bias(module), _RNGS])
    if kind is nn.Dropout:
        return f"layers.Dropout({setting('p')}, {_RNGS})"
    if kind is nn.LayerNorm and module.bias is not None:
        shape = setting("normalized_shape", *([0] if len(module.normalized_shape) == 1 else []))
        return f"layers.LayerNorm({shape}, epsilon={setting('eps')})"
    if kind is nn.BatchNorm1d and module.affine and module.track_running_stats and module.momentum:
        return f"layers.BatchNorm({setting('num_features')}, epsilon={setting('eps')}, momentum={setting('momentum')})"
    if kind in (nn.Conv1d, nn.Conv2d):
        return _convolution(module, setting)
    if kind in (nn.RNN, nn.GRU, nn.LSTM) and module.batch_first:
        usual = {"bias": True, "dropout": 0, "bidirectional": False, "proj_size": 0, "nonlinearity": "tanh"}
        unusual = [f"{name}={setting(name)}" for name, value in usual.items() if getattr(module, name, value) != value]
        sizes = map(setting, ("input_size", "hidden_size", "num_layers"))
        return enclosed(f"layers.{kind.__name__}(", [*sizes, *unusual, _RNGS])
    return None


def _convolution(module: Any, setting: Setting) -> str | None:
    axes = range(len(module.kernel_size))
    if module.padding_mode == "zeros":
        padding = f'"{module.padding.upper()}"' if isinstance(module.padding, str) else setting("padding")
    elif module.padding_mode == "circular" and all(2 * module.padding[n] + 1 == module.kernel_size[n] for n in axes):
        padding = '"CIRCULAR"'
    else:
        return None
    channels = setting("in_channels") if module.groups == 1 else setting("weight", 1)
    factors = [channels, *(setting("weight", 2 + axis) for axis in axes)]
    fan_in = " * ".join(f"({factor})" if " " in factor else factor for factor in factors if factor != "1") or "1"
    arguments = [
        *map(setting, ("in_channels", "out_channels", "kernel_size")),
        f"padding={padding}",
        *([f"strides={setting('stride')}"] if set(module.stride) != {1} else []),
        *([f"kernel_dilation={setting('dilation')}"] if set(module.kernel_size) != {1} else []),
        *([f"feature_group_count={setting('groups')}"] if module.groups != 1 else []),
        f"kernel_init=fan_in_uniform({fan_in})",
        *(_bias(module) or [f"bias_init=fan_in_uniform({fan_in})"]),
    ]
    return enclosed("nnx.Conv(", [*arguments, _RNGS])


def _bias(module: Any) -> list[str]:
    return ["use_bias=False"] if module.bias is None else []
