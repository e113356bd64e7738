"""The judge's result for one case in one precision."""

import dataclasses
import math
from collections.abc import Hashable, Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any

from parity.core.backend import Survey
from parity.core.correspondence import Fit
from parity.core.numerics import Numerics
from parity.core.reference import Expected, Rounding
from parity.core.report import Fault
from parity.core.runs import Draw, Kind, Run, Script
from parity.core.tolerance import Difference
from parity.core.words import place
from parity.matching.draws import Bindings, Pairing

VALUES, GRADIENTS = "values", "gradients"


@dataclass(frozen=True)
class Verdict:
    """What the port did beside what was `expected`. Each excuse makes a new verdict from the last."""

    expected: Expected
    numerics: Numerics
    survey: Survey = field(default_factory=Survey)
    script: Script = field(default_factory=Script)  # the port's
    run: Run = field(default_factory=Run)  # the port's
    outputs: Mapping[str, str] = field(default_factory=dict)  # the reference's name for each output of the port's
    differences: tuple[Difference, ...] = ()  # one for each compared tensor, also where the two agree
    fits: Mapping[Hashable, tuple[Fit, ...]] = field(default_factory=dict)  # the fits of layers that it leaves open
    orders: Mapping[Hashable, tuple[int, ...]] = field(default_factory=dict)  # how the calls of layers pair
    plain_faults: tuple[Fault, ...] = ()  # those that need no tensor to show
    raised: bool = False

    pairing: Pairing = field(default_factory=lambda: Pairing((), ()))
    bindings: Bindings = field(default_factory=dict)
    lone_in_reference: tuple[int, ...] = ()  # the numbers of the draws that have no counterpart
    lone_in_port: tuple[int, ...] = ()

    excuses: tuple[str, ...] = ()  # the names of those that it needed
    rounding: Rounding | None = None  # what jitter does to the tensors that differ, once that has been measured
    unshared: tuple[str, ...] = ()  # the rounded constants that have no twin, as a report words them
    cancelled: frozenset[str] = frozenset()  # the layers whose difference cancels
    set_aside: Mapping[str, str] = field(default_factory=dict)  # values or gradients -> why they cannot be judged
    doubts: tuple[str, ...] = ()  # why the case as a whole says nothing, apart from its draws
    notes: tuple[str, ...] = ()

    def but(self, **changes: Any) -> "Verdict":
        return dataclasses.replace(self, **changes)

    def dropping_gradients(self) -> "Verdict":
        """The verdict on values alone. The two sides' runs lose their gradients for good."""
        self.expected.drop_gradients()
        self.run.drop_gradients()
        values = tuple(d for d in self.differences if not d.slot.kind.is_gradient)
        return self.but(differences=values, script=dataclasses.replace(self.script, cotangents=()))

    def noting(self, *notes: str) -> "Verdict":
        return self.but(notes=(*self.notes, *notes))

    def setting_aside(self, what: str, why: str, kept: Iterable[Difference]) -> "Verdict":
        return self.but(set_aside={**self.set_aside, what: why}, differences=tuple(kept))

    @property
    def unchecked(self) -> list[str]:
        """Why nothing can be concluded from the tensors."""
        return [*self.doubts, *self._unjudgeable_draws()]

    @property
    def faults(self) -> list[Fault]:
        return [*self.plain_faults, *([] if self.unchecked else self._draw_faults())]

    @property
    def mismatches(self) -> list[Difference]:
        return [] if self.unchecked else [difference for difference in self.differences if not difference.ok]

    @property
    def results_differ(self) -> bool:
        """Whether more than an inner layer differs."""
        return any(mismatch.slot.kind is not Kind.LAYER for mismatch in self.mismatches)

    @property
    def failed(self) -> bool:
        return bool(self.faults or self.mismatches)

    @property
    def passed(self) -> bool:
        """Whether the values were judged, and nothing failed."""
        return not (self.failed or self.unchecked or VALUES in self.set_aside)

    @property
    def misfit(self) -> tuple[int, float, float]:
        """Ranks two verdicts on one case. A later first mismatch is better; then nearer values; then gradients."""
        first = next((number for number, d in enumerate(self.differences) if not d.ok), len(self.differences))
        excess = {False: 0.0, True: 0.0}
        for d in self.mismatches:
            excess[d.slot.kind.is_gradient] += math.log(min(d.error, 1e300)) - math.log(max(d.allowance, 1e-300))
        return -first, excess[False], excess[True]

    def lone_draws(self) -> tuple[list[Draw], list[Draw]]:
        """The draws that have no counterpart: the reference's, and the port's."""
        theirs = [self.expected.exact.draws[number] for number in self.lone_in_reference]
        return theirs, [self.survey.draws[number] for number in self.lone_in_port]

    def _unjudgeable_draws(self) -> list[str]:
        theirs, ours = self.lone_draws()
        if not theirs:
            return []
        if self.survey.untraceable:
            return ["The reference's draws cannot be replayed in a port that cannot be traced."]
        opaque = [
            f"In {place(draw.path)} the {side} draws {draw}. That cannot be replayed."
            for side, draws in (("reference", theirs), ("port", ours))
            for draw in draws
            if not draw.replayable
        ]
        if opaque or not ours or {draw.family for draw in theirs} == {draw.family for draw in ours}:
            return opaque
        return [other_samplers(*next((a, b) for a in theirs for b in ours if a.family != b.family))]

    def _draw_faults(self) -> list[Fault]:
        theirs, ours = self.lone_draws()
        unlike = [*self.pairing.conflicts(), *zip(theirs, ours, strict=False)]
        return [
            *(
                Fault(a.path or b.path, f"the reference draws {a}, and the port {b}").at(b.site, a.site)
                for a, b in unlike
            ),
            *(
                Fault(d.path, f"the reference draws {d}, and the port does not").at(None, d.site)
                for d in theirs[len(ours) :]
            ),
            *(Fault(d.path, f"the port draws {d}, and the reference does not").at(d.site) for d in ours[len(theirs) :]),
        ]


def other_samplers(theirs: Draw, ours: Draw) -> str:
    return (
        f"In {place(theirs.path)} the reference draws {theirs}, and the port {ours}. Two samplers may give the same "
        "distribution, but the numbers of one cannot be replayed in the other. To check the rest, pass the noise in as "
        "an input."
    )
