"""Takes a comparison beyond its probes: other values and shapes, further calls, and a search for what is unreached."""

import dataclasses
import functools
import itertools
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence

import numpy as np

from parity.cases.depths import Check, Depth
from parity.cases.informant import Informant, accepted, change
from parity.cases.inputs import Floats, described
from parity.cases.shapes import LONG, PAST_WHOLE_NUMBERS, Group, Shapes
from parity.cases.variations import LARGE_WEIGHTS, Variations, with_other_numbers
from parity.core.branches import Branch, Ways
from parity.core.case import SHAPES, Case, Inputs
from parity.core.errors import Refused
from parity.core.numerics import FLOAT64, Precision
from parity.core.runs import Kind, Run
from parity.core.settings import Settings
from parity.core.tolerance import distance, scale_of
from parity.verdict.judge import Judge
from parity.verdict.session import IfRefused, Session, Trial

SEQUENCE_PROBES = ("normal", "wide")
_CALLS = 3
_WEIGHT_FACTORS = (100, 10_000, 1e-3, 0)
# The search's budget: the cases that it may judge, and the longer inputs, each of which is a compilation.
_MOST_CASES, _MOST_LENGTHS = 24, 3

Left = Callable[[], dict[Branch, Ways]]  # gives the branches that are still sought


class Exploration:
    """Adds cases to `session`, for the inputs that `specs` describes in each mode. All are judged in float64 only."""

    def __init__(
        self,
        session: Session,
        judge: Judge,
        reference: Informant,
        settings: Settings,
        specs: Mapping[str, Inputs],
        depth: Depth,
        seed: int,
    ) -> None:
        assert judge.sides.cases
        self._session, self._judge, self._reference, self._settings = session, judge, reference, settings
        self._cases, self._specs, self._depth, self._seed = judge.sides.cases, specs, depth, seed
        self._modes, self._first = list(specs), next(iter(specs))
        self._varying: dict[str, tuple[Variations, Case, Run] | None] = {}
        self._longest: dict[Group, int] = {}

    def values(self, *, plain_numbers: bool = False) -> None:
        """Masks, integers, constants and large weights. With `plain_numbers`, the other arguments too."""
        self._run(case for mode in self._modes for case in self._values(mode, plain_numbers))

    def shapes(self) -> None:
        """Each free axis on its own in each mode, and far longer."""
        if self._settings.vary_shapes:
            self._run(self._other_shapes())

    def declared_sequence(self, specs: Sequence[Inputs], probes: Sequence[str]) -> None:
        wanted = itertools.product(self._modes, probes) if specs else ()
        cases = (self._cases.sequence(specs, probe, mode, self._seed + n) for n, (mode, probe) in enumerate(wanted))
        remark = f"over {len(specs)} calls"
        self._run((dataclasses.replace(case, remark=remark) for case in cases), IfRefused.UNCHECKED)

    def repeated_calls(self) -> None:
        """A few calls in a row, if either side keeps something from one call to the next that a case does not draw."""
        self._run(case for mode in self._modes if (case := self._repeated(mode)))

    def search(self) -> None:
        """Looks for cases that take the branches which have gone only one way. Each branch is sought once."""
        coverage = self._session.coverage
        sought = coverage.open_branches().keys() - coverage.sought
        coverage.sought |= sought

        def left() -> dict[Branch, Ways]:
            return {branch: ways for branch, ways in coverage.open_branches().items() if branch in sought}

        def helpful(cases: Iterable[Case]) -> Iterator[Case]:
            for case in itertools.takewhile(lambda _: bool(left()), cases):
                run, wanted = accepted(self._reference, case), left()
                if run and any(b.side == "port" or w.joined(run.branches.get(b, w)).reached for b, w in wanted.items()):
                    yield case

        if sought and self._session.is_clean:
            self._run(itertools.islice(helpful(self._longer(left)), _MOST_LENGTHS))
            self._run(itertools.islice(helpful(self._stronger(left)), _MOST_CASES))

    def _run(self, cases: Iterable[Case], if_refused: IfRefused = IfRefused.OUT_OF_SCOPE) -> None:
        if self._session.is_clean or not self._judge.sides.ends_at_first_fault:
            trials = (Trial(case, [Check(FLOAT64, case.gradients)], if_refused, explores=True) for case in cases)
            self._session.run(self._judge, trials)

    def _plain(self, spec: Inputs, mode: str) -> Case:
        gradients = any(check.gradients for check in self._depth[mode] if check.numerics == FLOAT64)
        return self._cases.draw(spec, "normal", mode, self._seed, gradients=gradients)

    def _variations(self, mode: str) -> tuple[Variations, Case, Run] | None:
        """With the plain case that they vary, and the reference's run of it. `None` if the reference refuses that."""
        if mode not in self._varying:
            spec = self._specs[mode]
            run = accepted(self._reference, base := self._plain(spec, mode))
            self._varying[mode] = (
                (Variations(self._reference, spec, base, run, self._port_outputs), base, run) if run else None
            )
        return self._varying[mode]

    def _port_outputs(self, case: Case) -> Run:
        try:
            return self._judge.fork().verdict(self._judge.expect(case), Check(FLOAT64, False), final=False).run
        except Refused:
            return Run()

    def _values(self, mode: str, plain_numbers: bool) -> Iterator[Case]:
        if not (found := self._variations(mode)):
            return
        variations, base, run = found
        yield from variations.of_inputs()
        self._session.coverage.add_inputs(variations.felt | self._floats_felt(base, run))
        yield from variations.of_state(self._cases.constants)
        large = variations.with_weights_times(LARGE_WEIGHTS, self._cases.parameters)
        yield from [large] if self._cases.parameters and accepted(self._reference, large) else []
        if plain_numbers and (case := with_other_numbers(self._reference, base, run, self._settings.domains)):
            yield case

    def _floats_felt(self, base: Case, run: Run) -> dict[str, bool]:
        """An input may have no gradient and still matter, as one that is only compared does."""
        leaves, other = described(self._specs[base.mode]), self._cases.like(base, "wide", base.seed + 1).arrays()
        doubtful = [
            n for n, leaf in leaves.items() if isinstance(leaf, Floats) and not self._session.coverage.has_felt(n)
        ]
        variations = self._variations(base.mode)
        assert variations
        runs = {name: accepted(self._reference, variations[0].with_input(name, other[name], "")) for name in doubtful}
        return {name: after is None or bool(change(run, after)) for name, after in runs.items()}

    @functools.cached_property
    def _shapes(self) -> Shapes:
        only = None if isinstance(axes := self._settings.vary_shapes, bool) else axes
        return Shapes(self._reference, self._cases, self._specs[self._first], self._first, only)

    def _resized(self, spec: Inputs, mode: str) -> Case:
        case = self._cases.draw(spec, "normal", mode, self._seed, gradients=False)
        shapes = ", ".join(str(list(array.shape)) for array in case.arrays().values())
        return dataclasses.replace(case, remark=f"resized to {shapes}", varied=(SHAPES,))

    def _other_shapes(self) -> Iterator[Case]:
        shapes = self._shapes
        for spec, mode in itertools.product(list(shapes.variants()), self._modes):
            yield from [case] if accepted(self._reference, case := self._resized(spec, mode)) else []
        for group in shapes.groups:
            yield from self._stretched(group, max(LONG, 4 * shapes.length(group)))
        if half := self._judge.sides.half:
            yield from self._past_whole_numbers(half.precision)

    def _past_whole_numbers(self, precision: Precision) -> Iterator[Case]:
        for spec, length in self._shapes.past(PAST_WHOLE_NUMBERS[precision]):
            if length <= (whole := 2 / precision.epsilon):
                self._session.note(
                    f"An axis was at most {length} long, and {precision} loses whole numbers past {whole:.0f}."
                )
            yield self._resized(spec, self._first)

    def _stretched(self, group: Group, wanted: int) -> Iterator[Case]:
        before = self._longest.get(group, self._shapes.length(group) + 1)
        if wanted > before and (length := self._shapes.longest(group, wanted)) > before:
            self._longest[group] = length
            yield self._resized(self._shapes.with_length(group, length), self._first)

    def _longer(self, left: Left) -> Iterator[Case]:
        """Integers that were compared came within `gap` of each other, so that many more steps may close it."""
        gaps = sorted({int(ways.gap) for ways in left().values() if ways.counts and np.isfinite(ways.gap)})
        for gap, group in itertools.product(
            gaps, self._shapes.groups[::-1] if gaps and self._settings.vary_shapes else ()
        ):
            wanted = self._longest.get(group, self._shapes.length(group)) + gap + 3
            if self._shapes.longest(group, wanted) == wanted:
                yield from self._stretched(group, wanted)

    def _stronger(self, left: Left) -> Iterator[Case]:
        weights = self._judge.sides.reference.description.weights
        counters = [
            key for key in self._cases.constants if weights[key].size == 1 and weights[key] == weights[key].round()
        ]
        for variations, _, _ in filter(None, map(self._variations, reversed(self._modes))):
            yield from variations.past_constants(left(), counters)
            for factor in _WEIGHT_FACTORS if self._cases.parameters else ():
                yield variations.with_weights_times(factor, self._cases.parameters)

    def _repeated(self, mode: str) -> Case | None:
        for calls in range(_CALLS, 1, -1):
            case = self._cases.sequence([self._specs[mode]] * calls, "normal", mode, self._seed)
            last = dataclasses.replace(case, calls=case.calls[-1:])
            try:
                alone = self._reference.glance(last)
                in_turn = self._reference.glance(case, [draw.variate for draw in alone.draws] * calls)
            except Refused:  # a cache may be full
                continue
            ends = list(in_turn.of(Kind.OUTPUT).values())[-len(alone.of(Kind.OUTPUT)) :]
            pairs = zip(alone.of(Kind.OUTPUT).values(), ends, strict=False)
            remembers = any(distance(x, y) > 1e-12 * scale_of(x) for x, y in pairs)
            if remembers or self._judge.sides.port.keeps_state(last):
                return dataclasses.replace(case, remark=f"over {calls} calls")
            break
        return None
