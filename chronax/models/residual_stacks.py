"""What NBEATS and NHITS share: blocks that each explain a part of the past and add a part of the forecast."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any

import jax
from flax import nnx

from chronax.layers import Dropout, Linear
from chronax.layers.activation_layers import activation_layer
from chronax.models.inputs import read
from chronax.models.windows import Windows

MLP_UNITS = ((512, 512),) * 3


def doubly_residual(
    blocks: Iterable[Callable[..., tuple[jax.Array, jax.Array]]], windows: Windows, input_size: int, *exogenous: Any
) -> jax.Array:
    """The last observation plus every block's forecast, `[B, h, Q]`.

    A block is given the window `[B, L]`, newest step first, less the backcasts of the blocks before it.
    """
    y = read(windows, "insample_y", None, input_size, 1)
    observed = read(windows, "insample_mask", *y.shape)[:, ::-1, 0]
    residual, forecast = y[:, ::-1, 0], y[:, -1:]
    for block in blocks:
        backcast, part = block(residual, *exogenous)
        residual = (residual - backcast) * observed
        forecast = forecast + part
    return forecast


def coefficient_network(
    in_features: int,
    n_theta: int,
    *,
    mlp_units: Sequence[Sequence[int]],
    activation: str,
    dropout: float,
    rngs: nnx.Rngs,
) -> nnx.Sequential:
    """A block's MLP: a projection, an activated layer for each (in, out) pair of `mlp_units`, and a projection."""
    if not mlp_units or any(len(pair) < 2 or min(pair[:2]) < 1 for pair in mlp_units):
        raise ValueError(f"mlp_units must hold one or more (in, out) pairs of positive widths, got {mlp_units}.")
    between = activation_layer(activation, rngs=rngs)
    width = mlp_units[0][0]
    layers: list[Callable[..., jax.Array]] = [Linear(in_features, width, rngs=rngs)]
    for fan_in, fan_out, *_ in mlp_units:
        if fan_in != width:
            raise ValueError(f"Each pair of mlp_units must start at the width where the last ended, got {mlp_units}.")
        layers += [Linear(fan_in, fan_out, rngs=rngs), between]
        if dropout:
            layers.append(Dropout(dropout, rngs=rngs))
        width = fan_out
    return nnx.Sequential(*layers, Linear(width, n_theta, rngs=rngs))


def check_stacks(stack_types: Sequence[str], n_blocks: Sequence[int], **settings: Sequence[int]) -> None:
    """Each stack needs a number of blocks and a positive value of each setting. Spare values are not read."""
    stacks = len(stack_types)
    for option, values in {"n_blocks": n_blocks, **settings}.items():
        if len(values) < stacks:
            raise ValueError(f"{option} needs a value for each of the {stacks} stack_types, got {values}.")
        if option in settings and any(value < 1 for value in values[:stacks]):
            raise ValueError(f"Every value of {option} must be at least 1, got {values}.")
    if not any(count > 0 for count in n_blocks[:stacks]):
        raise ValueError(f"The model needs at least one block, got n_blocks={n_blocks} for {stacks} stack_types.")
