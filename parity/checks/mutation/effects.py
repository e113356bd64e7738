"""Whether a mutant changes anything: one side against itself, with no part of the gate's cases, tolerance or verdict.

Whatever the suite declares, weights are drawn, both modes and all probes run, and gradients and state count.
"""

import dataclasses
import functools
import itertools
import zlib
from collections import Counter
from collections.abc import Iterator

import numpy as np

from parity.backends.torch.reference import LiveReference
from parity.cases.drawing import CaseSource
from parity.cases.inputs import Mask, described, replaced
from parity.cases.probes import PROBES
from parity.cases.shapes import Shapes
from parity.cases.variates import new_cotangents, new_variate
from parity.core.backend import Backend
from parity.core.case import Case, Inputs
from parity.core.errors import PortError, Refused, refusing
from parity.core.numerics import FLOAT64, Numerics, Precision
from parity.core.runs import Run, Script, Slot
from parity.core.settings import Settings
from parity.core.tolerance import distance, scale_of
from parity.diagnosis.edits.edit import Edit, Flaw, applied

# A result has changed if it moves by this share of its scale, and by this many times its own rounding.
_SHARE, _ROUNDINGS = 1e-10, 100
_FAR = 600


class Unrunnable(Exception):
    """The edit does not fit: with it, the module raises."""


class Effects:
    """`reference` is used for nothing else."""

    def __init__(self, reference: LiveReference, spec: Inputs, seed: int) -> None:
        self.runner, self._spec, self._seed = reference.runner, spec, seed
        self._reference = reference
        self._source = CaseSource(reference.description, Settings())
        self._plain: dict[tuple[str, str], tuple[Case, Run] | None] = {}

    def cases(self) -> Iterator[tuple[Case, Run]]:
        """Those that the reference takes, with its results. The first two are N(0, 1) inputs in each mode."""
        for probe in PROBES:
            for mode in ("eval", "train"):
                if (probe, mode) not in self._plain:
                    self._plain[probe, mode] = self._answer(self._source.draw(self._spec, probe, mode, self._seed))
                if answered := self._plain[probe, mode]:
                    yield answered

    @functools.cached_property
    def _far_cases(self) -> list[tuple[Case, Run]]:
        """Cases that may take a branch which no probe takes: far larger weights, long inputs, and an empty mask."""
        cases = []
        for case, _ in itertools.islice(self.cases(), 2):
            for factor in (30, 1000):
                weights = {
                    **case.weights,
                    **{key: np.asarray(factor * case.weights[key]) for key in self._source.parameters},
                }
                cases.append(dataclasses.replace(case, weights=weights, gradients=False))
        shapes = Shapes(self._reference, self._source, self._spec, "eval")
        specs = [shapes.with_length(group, shapes.longest(group, _FAR)) for group in shapes.groups]
        masks = {name: leaf for name, leaf in described(self._spec).items() if isinstance(leaf, Mask)}
        specs += [replaced(self._spec, {name: leaf.holding(np.zeros(leaf.shape))}) for name, leaf in masks.items()]
        cases += [self._source.draw(spec, "normal", "eval", self._seed, gradients=False) for spec in specs]
        return list(filter(None, map(self._answer, cases)))

    def in_reference(self, edit: Edit) -> bool:
        for case, plain in itertools.chain(self.cases(), self._far_cases if edit.flaw is Flaw.BRANCH else ()):
            margins = [_SHARE * scale_of(choice.scores) for choice in plain.choices]
            script = Script(offers=plain.selections, margins=margins)
            try:
                with applied(self.runner, [edit]), refusing():
                    mutant = self.runner.run(case, Precision.FLOAT64, script)
            except Refused as error:
                raise Unrunnable from error
            if _moved(plain, mutant) and not self._makes_undefined(edit, case):
                jittered = self.runner.run(case, Precision.FLOAT64, dataclasses.replace(plain.script(), jitter=1))
                if _moved(plain, mutant, jittered):
                    return True
        return False

    def in_port(self, port: Backend, mutant: Backend, numerics: Numerics) -> bool:
        """In float32, a change is a loss of accuracy: a far larger error than the port's own.

        It is looked for in values. Gradients jump at kinks and in a saturated softmax with any change of rounding.
        """
        for drawn, _ in self.cases():
            case = dataclasses.replace(drawn, gradients=numerics == FLOAT64)
            exact = _run(port, case, FLOAT64)
            try:
                changed = _run(mutant, case, numerics)
            except PortError as error:
                raise Unrunnable from error
            if _moved(exact, changed, _run(port, case, numerics), max(_SHARE, _ROUNDINGS * numerics.precision.epsilon)):
                return True
        return False

    def _makes_undefined(self, edit: Edit, case: Case) -> bool:
        """A softmax row that the mutant wholly masks has no right value to differ from."""
        with applied(self.runner, [edit]):
            return edit.flaw is Flaw.BRANCH and self._reference.glance(case).has_masked_rows

    def _answer(self, case: Case) -> tuple[Case, Run] | None:
        try:
            with refusing():
                return case, self.runner.run(case, Precision.FLOAT64)
        except Refused:  # no port has to take what the reference does not
            return None


def _run(port: Backend, case: Case, numerics: Numerics) -> Run:
    """Each draw's numbers follow from its place, so that a mutant which leaves one out gets the same for the rest."""
    survey, seen, variates = port.survey(case, numerics), Counter[str](), []
    for draw in survey.draws:
        seen[draw.path] += 1
        generator = np.random.default_rng([zlib.crc32(draw.path.encode()), seen[draw.path]])
        variates.append(None if draw.certain or not draw.replayable else new_variate(draw, generator))
    cotangents = new_cotangents([np.empty(shape) for shape in survey.outputs.values()], case.seed)
    return port.run(case, numerics, Script(variates, cotangents if case.gradients else ()))


def _moved(plain: Run, mutant: Run, rounded: Run | None = None, share: float = _SHARE) -> bool:
    """Whether an output, a gradient or the state differs. `rounded` is `plain` with other rounding."""
    results = plain.results()
    largest_gradient = max((scale_of(value) for slot, value in results.items() if slot.kind.is_gradient), default=0)

    def limit(slot: Slot) -> float:
        noise = distance(results[slot], rounded.tensors[slot]) if rounded else 0
        return max(share * (largest_gradient if slot.kind.is_gradient else scale_of(results[slot])), _ROUNDINGS * noise)

    return any(
        slot not in mutant.tensors or distance(value, mutant.tensors[slot]) > limit(slot)
        for slot, value in results.items()
    )
