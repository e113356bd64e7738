"""Draws weights. Initial values hide faults: a new norm is nearly the identity, and a zero gate hides a branch."""

import math
from collections.abc import Collection

import numpy as np

from parity.core.numerics import is_inexact
from parity.core.reference import Description
from parity.core.runs import is_statistic

_SPREAD = 0.3


def draw_weights(
    reference: Description, keys: Collection[str], seed: int, *, wide: bool = False
) -> dict[str, np.ndarray]:
    """The state dict with new values for `keys`. Ties and padding rows stay.

    A weight that is all of one sign may have to be, so it keeps that sign, unless the draw is `wide`.
    """
    generator = np.random.default_rng([seed, 3])
    drawn = dict(reference.weights)
    for key, value in reference.weights.items():
        if key not in reference.aliases and is_inexact(value) and key in keys:
            drawn[key] = _like(value, generator, wide and not is_statistic(key))
            if (row := reference.padding_rows.get(key)) is not None:
                drawn[key][row] = value[row]
    return drawn | {alias: drawn[key] for alias, key in reference.aliases.items()}


def _like(value: np.ndarray, generator: np.random.Generator, wide: bool) -> np.ndarray:
    noise = np.asarray(generator.standard_normal(value.shape, np.float32))
    if np.iscomplexobj(value):
        noise = noise + 1j * generator.standard_normal(value.shape, np.float32)
    elif _has_one_sign(value):
        size = np.maximum(np.abs(value), _SPREAD) * np.exp(_SPREAD * noise)
        return noise if wide else np.asarray(np.sign(value) * size, np.float32)
    fan_in = math.prod(value.shape[1:])
    return np.asarray(noise * (fan_in**-0.5 if value.ndim > 1 and fan_in else _SPREAD))


def _has_one_sign(value: np.ndarray) -> bool:
    """Whether `value` is all positive or all negative. A small matrix may be so by chance, which does not count."""
    if not value.size or value.min() <= 0 <= value.max():
        return False
    return value.ndim < 2 or value.size > 16 or value.min() == value.max()
