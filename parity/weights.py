"""Draws weights. Initial values hide faults: a new norm is nearly the identity, and a zero gate hides a branch."""

import math

import numpy as np
from torch import nn

from parity.runs import Arrays, is_inexact
from parity.torch_side.state import State

_SPREAD = 0.3


def draw_weights(
    module: nn.Module, state: State, weights: Arrays, seed: int, *, wide: bool = False
) -> dict[str, np.ndarray]:
    """`weights` with new trainable weights and running statistics. Constants, ties and padding rows stay.

    A weight that is all of one sign may have to be, so it keeps that sign, unless the draw is `wide`.
    """
    generator = np.random.default_rng([seed, 3])
    drawn = dict(weights)
    for key, value in weights.items():
        is_statistic = key.rpartition(".")[2].startswith("running_")
        if key not in state.aliases and is_inexact(value) and (key in state.trainable or is_statistic):
            drawn[key] = _like(value, generator, is_statistic, wide)
    for path, part in module.named_modules():
        key = f"{path}.weight".lstrip(".")
        if isinstance(part, nn.Embedding | nn.EmbeddingBag) and part.padding_idx is not None and key in drawn:
            key = state.aliases.get(key, key)
            drawn[key][part.padding_idx] = weights[key][part.padding_idx]
    return drawn | {alias: drawn[key] for alias, key in state.aliases.items()}


def _like(value: np.ndarray, generator: np.random.Generator, is_statistic: bool, wide: bool) -> np.ndarray:
    noise = np.asarray(generator.standard_normal(value.shape, np.float32))
    if np.iscomplexobj(value):
        noise = noise + 1j * generator.standard_normal(value.shape, np.float32)
    elif _has_one_sign(value):
        size = np.maximum(np.abs(value), _SPREAD) * np.exp(_SPREAD * noise)
        return noise if wide and not is_statistic else np.asarray(np.sign(value) * size, np.float32)
    fan_in = math.prod(value.shape[1:])
    return np.asarray(noise * (fan_in**-0.5 if value.ndim > 1 and fan_in else _SPREAD))


def _has_one_sign(value: np.ndarray) -> bool:
    """A small random matrix may have by chance, which does not count."""
    if not value.size or value.min() <= 0 <= value.max():
        return False
    return value.ndim < 2 or value.size > 16 or value.min() == value.max()
