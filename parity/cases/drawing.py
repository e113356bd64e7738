"""Draws cases for one reference."""

import dataclasses
from collections.abc import Collection

import numpy as np

from parity.cases.inputs import Floats
from parity.cases.probes import draw_inputs
from parity.cases.weights import draw_weights
from parity.core.case import Case, Inputs
from parity.core.numerics import is_inexact
from parity.core.reference import Description
from parity.core.settings import Settings


class CaseSource:
    """`held` is the reference's keys that the port holds. The port computes the others, so those cannot be drawn."""

    def __init__(self, reference: Description, settings: Settings, held: Collection[str] = ()) -> None:
        self._reference, self._settings, self._held = reference, settings, held

    def draw(self, spec: Inputs, probe: str, mode: str, seed: int, *, gradients: bool = True) -> Case:
        """A case of one call, with values of the kind `probe` for the arrays that `spec` describes."""
        weights = self._reference.weights
        if self._settings.weights == "drawn":
            weights = draw_weights(self._reference, self._held, seed, wide=probe == "wide")
        inputs, discrete = draw_inputs(spec, probe, seed)
        return Case(weights, (inputs,), probe, mode == "train", gradients and self._settings.gradients, seed, discrete)

    def like(self, case: Case, probe: str, seed: int) -> Case:
        """Another case with the shapes, masks and mode of `case`. The port is not compiled again for it."""

        def spec(name: str, array: np.ndarray) -> Floats | np.ndarray:
            is_free = is_inexact(array) and name not in case.discrete
            return Floats(array.shape, not (array.real > 0).all(), array) if is_free else array

        drawn = [self.draw(call, probe, case.mode, seed + number) for number, call in enumerate(case.map_arrays(spec))]
        calls = tuple(each.calls[0] for each in drawn)
        return dataclasses.replace(case, weights=drawn[0].weights, calls=calls, probe=probe, seed=seed, carried={})
