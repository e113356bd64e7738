"""Draws cases for one reference."""

import dataclasses
import functools
from collections.abc import Collection, Sequence

import jax
import numpy as np

from parity.cases.domains import is_pinned
from parity.cases.inputs import Floats
from parity.cases.probes import draw_inputs
from parity.cases.weights import draw_weights
from parity.core.case import Arrays, Case, Inputs, Returned, call_prefix
from parity.core.memory import Remade
from parity.core.numerics import is_inexact
from parity.core.reference import Description
from parity.core.runs import is_statistic
from parity.core.settings import Settings


class CaseSource:
    """`held` is the reference's keys that the port holds. The port computes the others, so those cannot be drawn.

    Attributes:
        parameters: The keys of the weights that each case draws.
        constants: The other keys that the port holds, and that a checkpoint could change.
        passed_back: The places in a call's result that the user's later `calls` take. They are not compared.
    """

    def __init__(
        self, reference: Description, settings: Settings, held: Collection[str] = (), calls: Sequence[Inputs] = ()
    ) -> None:
        self._reference, self._settings = reference, settings
        free = [
            key for key in reference.weights if settings.weights == "drawn" and not is_pinned(key, settings.domains)
        ]
        own = {key for key in held if key not in reference.exact}
        trained = own.intersection(reference.frozen) if reference.all_frozen else reference.trainable
        self.parameters = {key for key in free if reference.aliases.get(key, key) in trained}
        self._drawn = self.parameters.union(filter(is_statistic, free))
        self.constants = [key for key in free if key in own - self._drawn and key not in reference.aliases.values()]
        self.passed_back = tuple(dict.fromkeys(x for x in jax.tree.leaves(calls) if isinstance(x, Returned)))
        self._weights = functools.lru_cache(maxsize=1)(self._draw_weights)

    def draw(self, spec: Inputs, probe: str, mode: str, seed: int, *, gradients: bool = True) -> Case:
        """A case of one call, with values of the kind `probe` for the arrays that `spec` describes."""
        case = self.sequence([spec], probe, mode, seed)
        return dataclasses.replace(case, gradients=gradients and self._settings.gradients)

    def sequence(self, specs: Sequence[Inputs], probe: str, mode: str, seed: int) -> Case:
        """A case of several calls. It has no gradients, since the frameworks differ in whether state carries them."""
        drawn = [draw_inputs(spec, probe, seed + 1000 * number) for number, spec in enumerate(specs)]
        discrete = frozenset(call_prefix(number) + name for number, (_, names) in enumerate(drawn) for name in names)
        calls, weights = tuple(call for call, _ in drawn), self._weights(seed, probe == "wide")
        return Case(weights, calls, probe, mode == "train", False, seed, discrete, passed_back=self.passed_back)

    def like(self, case: Case, probe: str, seed: int) -> Case:
        """Another case with the shapes, masks and mode of `case`. The port is not compiled again for it."""

        def spec(name: str, array: np.ndarray) -> Floats | np.ndarray:
            if not is_inexact(array) or name in case.discrete or not np.isfinite(array).all():
                return array
            is_square = array.ndim > 1 and array.shape[-1] == array.shape[-2] > 1
            if is_square and np.array_equal(array, array.mT) and (np.linalg.eigvalsh(array) > 0).all():
                return Floats(array.shape, example=array, form="positive definite")
            if (array.real <= 0).any():
                return Floats(array.shape, example=array)
            return Floats(array.shape, 0, 1 if array.size > 8 and (array.real < 1).all() else np.inf, array)

        other = self.sequence(case.map_arrays(spec), probe, case.mode, seed)
        constants = {key: case.weights[key] for key in self.constants}
        weights = Remade(lambda: {**other.weights, **constants}) if self._drawn else case.weights
        changes = {
            "weights": weights,
            "calls": other.calls,
            "probe": probe,
            "seed": seed,
            "carried": {},
            "extreme": False,
        }
        return dataclasses.replace(case, **changes)  # type: ignore[arg-type]

    def _draw_weights(self, seed: int, wide: bool) -> Arrays:
        draw = functools.partial(draw_weights, self._reference, self._drawn, seed, wide=wide)
        return Remade(draw) if self._drawn else self._reference.weights
