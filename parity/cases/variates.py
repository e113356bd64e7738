"""The random numbers that a case needs beside its weights and inputs: those of draws, and cotangents."""

from collections.abc import Iterable
from typing import Any

import numpy as np

from parity.core.runs import Draw

# How far from the rate a mask's variates are put. A port with another rate, or another threshold, gets another mask.
_GAP = 1e-6
_STEP = 2.0**-24  # between two uniform numbers, so that u and 1 - u are both float32 numbers


def new_variate(draw: Draw, generator: np.random.Generator) -> np.ndarray:
    """New numbers for `draw`. Both precisions get the same ones, to rounding."""
    if draw.family == "integer":
        return np.asarray(generator.integers(draw.span or 1, size=draw.shape))
    if draw.family == "permutation":
        return generator.permutation(draw.shape[0])
    sample: Any = generator.standard_normal if draw.family == "normal" else generator.random
    variate = np.asarray(sample(draw.shape, dtype=np.float32))
    if draw.family != "normal" and draw.rate is None:
        variate = np.asarray(np.maximum(variate, np.float32(_STEP)))
    if draw.family == "exponential":
        return np.asarray(-np.log(variate.astype(np.float64)))
    if draw.rate is None:
        return variate
    # Whatever the rate, even a small mask gets both values, so that where it lands shows.
    share = draw.rate if draw.certain else np.clip(draw.rate, 0.3, 0.7)
    return np.where(variate < share, np.float32(draw.rate - _GAP), np.float32(draw.rate + _GAP))


def other_variates(draw: Draw) -> list[np.ndarray]:
    """Numbers for `draw` that differ so much among themselves that, if it affects anything, one of them shows it."""
    generator = np.random.default_rng(0)
    others = [] if draw.rate is not None else [new_variate(draw, generator) for _ in range(3)]
    ends = (_STEP, 1 - _STEP) if draw.family == "uniform" else ()
    return [*(np.full(draw.shape, end, np.float32) for end in ends), *others]


def new_cotangents(outputs: Iterable[np.ndarray], seed: int) -> list[np.ndarray]:
    """The weights of the sum over all outputs whose gradient is compared."""
    generator = np.random.default_rng([seed, 2])

    def like(output: np.ndarray) -> np.ndarray:
        parts = generator.standard_normal((2, *output.shape), np.float32)
        return np.asarray(parts[0] + 1j * parts[1] if np.iscomplexobj(output) else parts[0])

    return [like(output) for output in outputs]
