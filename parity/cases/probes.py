"""Input values that bring out faults: N(0, 1) alone hides a wrong epsilon, an unstable formula or a broken tie."""

from collections.abc import Callable
from typing import Any

import jax
import numpy as np

from parity.cases.inputs import Floats, Integers, Leaf, Mask
from parity.core.arrays import snapshot
from parity.core.case import Case, Inputs

EXAMPLE = "example"


def _stretches(noise: np.ndarray, generator: np.random.Generator) -> np.ndarray:
    """Holds the values constant over part of each axis in turn."""
    for axis in range(1, noise.ndim) if noise.ndim > 1 else range(noise.ndim):
        rows = np.moveaxis(noise, axis, 0)
        start = generator.integers(len(rows) // 2 + 1)
        rows[start : start + (len(rows) + 1) // 2] = rows[start : start + 1]
    return noise


def _spikes(noise: np.ndarray, generator: np.random.Generator) -> np.ndarray:
    """Mostly zeros, as in counts of rare events."""
    return np.where(generator.random(noise.shape) < 0.25, 30 * noise, 0)


# Each turns N(0, 1) values into its own. The plainest come first, since the first to fail is reported.
PROBES: dict[str, Callable[[np.ndarray, np.random.Generator], np.ndarray]] = {
    "normal": lambda noise, _: noise,
    "wide": lambda noise, _: 8 * noise,
    "tiny": lambda noise, _: 1e-3 * noise,
    "huge": lambda noise, _: 1e3 * noise,
    "offset": lambda noise, _: 1e3 + noise,
    "partly constant": _stretches,
    "spiky": _spikes,
    "constant": lambda noise, _: np.full_like(noise, -2.5),
    "zero": lambda noise, _: np.zeros_like(noise),
}
WELL_CONDITIONED = frozenset({"normal", "wide", "tiny"})
# The probes that make exact ties and land on kinks.
TYING = frozenset({"partly constant", "spiky", "constant", "zero"})


def is_plain(case: Case) -> bool:
    """Whether nothing about `case` was chosen to strain the arithmetic."""
    return case.probe in WELL_CONDITIONED and not case.extreme


def draw_inputs(spec: Inputs, probe: str, seed: int) -> tuple[Inputs, frozenset[str]]:
    """Values for `spec`, and the names of those that are discrete. Arrays in `spec` stay as they are."""
    generator = np.random.default_rng([seed, 4])

    def draw(leaf: Any) -> Any:
        if isinstance(leaf, Floats):
            return _floats(leaf, probe, generator)
        if not isinstance(leaf, Leaf):
            return snapshot(leaf)
        if leaf.example is not None and (probe == EXAMPLE or isinstance(leaf, Mask) or getattr(leaf, "guessed", False)):
            return leaf.example
        return (
            leaf.draw(generator) if isinstance(leaf, Integers) else leaf.holding(generator.integers(2, size=leaf.shape))
        )

    def discrete(leaf: Any) -> Any:
        is_whole = not isinstance(leaf, Floats) and (isinstance(leaf, Leaf) or looks_discrete(snapshot(leaf)))
        return np.zeros(()) if is_whole else None

    return jax.tree.map(draw, spec), frozenset(jax.tree.map(discrete, spec).arrays())


def looks_discrete(value: Any) -> bool:
    """Whether an array holds only what masks and indices hold: whole numbers, infinities and huge negative numbers."""
    return isinstance(value, np.ndarray) and (value.dtype.kind in "biu" or bool((value == value.round()).all()))


def _floats(spec: Floats, probe: str, generator: np.random.Generator) -> np.ndarray:
    if probe == EXAMPLE and spec.example is not None:
        return spec.example

    def part() -> np.ndarray:
        return PROBES.get(probe, PROBES["normal"])(np.asarray(generator.standard_normal(spec.shape)), generator)

    if spec.example is not None and np.iscomplexobj(spec.example):
        return np.asarray(part() + 1j * part(), np.complex64)
    return np.asarray(spec.holding(part()), np.float32)
