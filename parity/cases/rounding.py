"""Rounds a case to a half-precision type, so that both sides and the float64 run get the same numbers."""

import dataclasses
from collections.abc import Iterable

import numpy as np

from parity.core.case import Arrays, Case
from parity.core.memory import Remade
from parity.core.numerics import Half, Precision
from parity.core.reference import Description


class Rounding:
    """Rounds the reference's parameters and the keys that are `held` to `storage`, and the inputs that `half` names."""

    def __init__(
        self, storage: Precision | None, reference: Description, held: Iterable[str], half: Half | None
    ) -> None:
        self._storage, self._half = storage, half
        self._keys = {*reference.trainable, *reference.frozen, *reference.aliases, *held}
        self._latest: tuple[Arrays, Arrays] = {}, {}

    def of(self, case: Case) -> Case:
        storage, half, given = self._storage, self._half, case.weights
        if storage and not any(given is each for each in self._latest):
            rounded = Remade(lambda: {key: storage.rounded(x) if key in self._keys else x for key, x in given.items()})
            self._latest = given, rounded
        calls = case.map_arrays(lambda name, x: half.of_input(name).rounded(x) if half else x)
        return dataclasses.replace(case, weights=self._latest[1] if storage else given, calls=calls)


def one_rounding_away(case: Case, half: Half, seed: int) -> Case:
    """`case` with its weights and inputs moved by about one step of the type. It rounds otherwise, and no worse."""
    generator = np.random.default_rng([seed, 8])

    def moved(array: np.ndarray, is_free: bool) -> np.ndarray:
        if not is_free or array.dtype.kind != "f":
            return array
        noise = half.precision.epsilon * generator.uniform(-1, 1, array.shape).astype(np.float32)
        return half.precision.rounded(np.asarray(array * (1 + noise), array.dtype))

    weights = {key: moved(x, np.ndim(x) > 0 and len(np.unique(x.ravel()[:64])) > 2) for key, x in case.weights.items()}
    calls = case.map_arrays(lambda name, x: moved(x, name not in case.discrete))
    return dataclasses.replace(case, weights=weights, calls=calls)
