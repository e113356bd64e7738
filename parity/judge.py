"""The verdict on one case in one precision."""

import dataclasses
import math
from collections.abc import Collection, Iterator
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from parity import ties
from parity.alignment import differences, pair_outputs
from parity.baseline import Baseline
from parity.draws import Bindings, Pairing
from parity.report import Fault
from parity.runs import Kind, Precision, Run, Script, Slot
from parity.sides import PortError, PortSide, Survey
from parity.tolerance import Difference

VALUES, GRADIENTS = "values", "gradients"
# A draw whose elements land in the wrong places moves some tensor by far more than this many allowances.
_MISPLACED = 64


@dataclass
class Verdict:
    """`precision` is what the port ran in, and `standard` the precision that it was held to."""

    baseline: Baseline
    precision: Precision
    standard: Precision
    survey: Survey = field(default_factory=lambda: Survey({}, []))
    script: Script = field(default_factory=Script)
    run: Run = field(default_factory=Run)
    differences: list[Difference] = field(default_factory=list)
    faults: list[Fault] = field(default_factory=list)  # those that need no tensor to show
    set_aside: dict[str, str] = field(default_factory=dict)  # values or gradients -> why they cannot be judged
    unchecked: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    raised: bool = False

    @property
    def mismatches(self) -> list[Difference]:
        return [difference for difference in self.differences if not difference.ok]

    @property
    def results_differ(self) -> bool:
        """Whether more than an inner layer differs."""
        return any(mismatch.slot.kind is not Kind.LAYER for mismatch in self.mismatches)

    @property
    def failed(self) -> bool:
        return bool(self.faults or self.mismatches)

    @property
    def misfit(self) -> tuple[int, float, float]:
        """Falls as the first mismatch comes later; failing that, as values come closer, and then gradients."""
        first = next((number for number, d in enumerate(self.differences) if not d.ok), len(self.differences))
        excess = {False: 0.0, True: 0.0}
        for d in self.mismatches:
            excess[d.slot.kind.is_gradient] += math.log(min(d.error, 1e300)) - math.log(max(d.allowance, 1e-300))
        return -first, excess[False], excess[True]


class Judge:
    """`held` is the state keys that the port holds. Layers in `apart` are known to return something else."""

    def __init__(self, port: PortSide, held: Collection[str]) -> None:
        self.port = port
        self.apart: set[str] = set()
        self._held = held
        self._pairings: dict[Any, Pairing] = {}
        self._hopeless: set[Pairing] = set()

    def judge(
        self, baseline: Baseline, precision: Precision, standard: Precision | None = None, *, final: bool = True
    ) -> Verdict:
        """A verdict that is not `final` may hold mismatches that rounding accounts for. It costs far less."""
        verdict = Verdict(baseline, precision, standard or precision)
        try:
            verdict.survey = self.port.survey(baseline.case, precision)
            pairing = self._pairing(verdict)
            verdict.faults += [*map(dataclasses.replace, verdict.survey.faults), *_structure_faults(verdict)]
            _check_draws(verdict, pairing)
            return verdict if verdict.unchecked else self._compare(verdict, pairing, final)
        except PortError as error:
            verdict.faults.append(Fault(error.path, f"the port raises {error}"))
            verdict.raised = True
            return verdict

    def _pairing(self, verdict: Verdict) -> Pairing:
        theirs, ours = verdict.baseline.exact.draws, verdict.survey.draws
        key = (*map(repr, theirs), None, *map(repr, ours))
        if key not in self._pairings:
            self._pairings[key] = Pairing(theirs, ours)
        return self._pairings[key]

    def _compare(self, blank: Verdict, pairing: Pairing, final: bool) -> Verdict:
        verdict = self._attempt(blank, pairing, pairing.bindings)
        if pairing not in self._hopeless and any(d.error > _MISPLACED * d.allowance for d in verdict.mismatches):
            verdict = self._search(blank, pairing, verdict)
        if final and verdict.mismatches and not verdict.faults:
            _reconsider(verdict)
        if verdict.results_differ:
            self._hopeless.add(pairing)
        outputs = verdict.baseline.exact.of(Kind.OUTPUT).values()
        if not verdict.failed and not any(np.isfinite(output).any() for output in outputs):
            verdict.set_aside[VALUES] = "the reference returns no finite value"
        return verdict

    def _search(self, blank: Verdict, pairing: Pairing, best: Verdict) -> Verdict:
        """Where sizes leave it open which element of a draw goes where, the values decide."""

        def candidates() -> Iterator[Bindings]:
            for _ in range(2):
                before = pairing.bindings
                for number in sorted(before):
                    yield from pairing.neighbours(pairing.bindings, number)
                if pairing.bindings is before:
                    break
            yield from pairing.combinations(pairing.bindings)

        tried = [pairing.bindings]
        for bindings in candidates():
            if bindings not in tried:
                tried.append(bindings)
                verdict = self._attempt(blank, pairing, bindings)
                if verdict.misfit < best.misfit:
                    best, pairing.bindings = verdict, bindings
                if not best.mismatches:
                    break
        return best

    def _attempt(self, blank: Verdict, pairing: Pairing, bindings: Bindings) -> Verdict:
        baseline, exact = blank.baseline, blank.baseline.exact
        verdict = dataclasses.replace(blank, faults=list(blank.faults), set_aside={})
        outputs = pair_outputs([slot.name for slot in exact.of(Kind.OUTPUT)], list(blank.survey.outputs)) or {}
        verdict.script = Script(pairing.variates(exact.draws, bindings), _cotangents(exact, blank.survey, outputs))
        self._run(verdict, outputs)
        verdict = self._imposed(verdict, outputs)
        run = verdict.run
        for offers in ties.either_end(exact.choices, run.selections):
            if verdict.mismatches and (steered := baseline.yielding(offers, blank.standard)) is not baseline:
                other = dataclasses.replace(verdict, baseline=steered, set_aside={})
                self._measure(other, outputs)
                if verdict.baseline is baseline or other.misfit < verdict.misfit:
                    verdict, run.selections = other, offers
        verdict.faults += _wrongly_trained(exact, run)
        return verdict

    def _imposed(self, plain: Verdict, outputs: dict[str, str]) -> Verdict:
        """Against a recording, the port takes the reference's selection at a tie, at either end of a sorting order."""
        tried: list[Verdict] = []
        for backwards in (False, True):
            verdict = plain
            for _ in range(2 * len(plain.run.selections)) if plain.mismatches else ():  # one can change the next
                script = plain.baseline.imposing(verdict.script, verdict.run.selections, plain.standard, backwards)
                if not script:
                    break
                self._run(verdict := dataclasses.replace(plain, script=script, set_aside={}), outputs)
            if not verdict.mismatches:
                return verdict
            tried.append(verdict)
        return min(tried, key=lambda verdict: verdict.misfit)

    def _run(self, verdict: Verdict, outputs: dict[str, str]) -> None:
        case = verdict.baseline.case
        verdict.run = self.port.run(case, verdict.precision, verdict.script)
        for slot in verdict.baseline.exact.of(Kind.STATE):
            if slot.name in self._held:
                verdict.run.tensors.setdefault(slot, verdict.precision.cast(case.weights[slot.name]))
        self._measure(verdict, outputs)

    def _measure(self, verdict: Verdict, outputs: dict[str, str]) -> None:
        baseline = verdict.baseline
        found = differences(baseline, verdict.run, outputs, verdict.standard)
        verdict.differences = [d for d in found if d.slot.kind is not Kind.LAYER or d.slot.name not in self.apart]
        results = baseline.exact.of(Kind.OUTPUT)
        if not all(baseline.tolerance.covers(slot, verdict.standard) for slot in results):
            verdict.set_aside[VALUES] = "the reference overflows in float32"
            verdict.differences = []
        elif baseline.case.gradients and any(np.isnan(output).any() for output in results.values()):
            verdict.set_aside[GRADIENTS] = "the reference returns NaN, which has no gradient"
            verdict.differences = [d for d in verdict.differences if not d.slot.kind.is_gradient]


def _reconsider(verdict: Verdict) -> None:
    revised = verdict.baseline.reconsider(verdict.mismatches, verdict.run.selections, verdict.standard)
    jumps = [slot for slot, difference in revised.items() if difference is None]
    kept = (revised.get(difference.slot, difference) for difference in verdict.differences)
    verdict.differences = [difference for difference in kept if difference]
    if any(not slot.kind.is_gradient for slot in jumps):
        verdict.set_aside[VALUES] = f"the reference jumps within {verdict.standard} rounding of the case, as at a tie"
    elif jumps:
        verdict.set_aside[GRADIENTS] = (
            f"its gradient jumps within {verdict.standard} rounding of the case, as at a kink"
        )


def _cotangents(exact: Run, survey: Survey, outputs: dict[str, str]) -> list[np.ndarray]:
    """The reference's cotangents in the port's order; none if the outputs do not correspond."""
    by_name = dict(zip((slot.name for slot in exact.of(Kind.OUTPUT)), exact.cotangents, strict=False))
    ordered = [by_name[name] for name in outputs.values()] if by_name else []
    return ordered if [c.shape for c in ordered] == list(survey.outputs.values()) else []


def _structure_faults(verdict: Verdict) -> list[Fault]:
    theirs = {slot.name: output.shape for slot, output in verdict.baseline.exact.of(Kind.OUTPUT).items()}
    if pair_outputs(list(theirs), list(verdict.survey.outputs)) is not None:
        return []
    port, reference = (
        ", ".join(f"output{name} of {list(shape)}" for name, shape in shapes.items()) or "nothing"
        for shapes in (verdict.survey.outputs, theirs)
    )
    advice = "If that is by design, pick what to compare with `call_reference=` or `call_port=`"
    return [Fault("", f"the port returns {port}, and the reference {reference}. {advice}")]


def _wrongly_trained(exact: Run, run: Run) -> list[Fault]:
    gradients: dict[Slot, np.ndarray] = run.of(Kind.GRADIENT)
    return [
        Fault(
            slot.owner, f"{slot.name} is not trained in the reference, but is an nnx.Param with a gradient in the port"
        )
        for slot, gradient in gradients.items()
        if slot not in exact.tensors and np.nan_to_num(gradient).any()
    ]


def _check_draws(verdict: Verdict, pairing: Pairing) -> None:
    baseline, ours = verdict.baseline, pairing.unpaired_port
    theirs = [baseline.exact.draws[n] for n in pairing.unpaired_reference if baseline.depends_on(n)]
    if len(theirs) < len(pairing.unpaired_reference):
        verdict.notes.append("The reference makes draws that affect nothing, and the port does not make them.")
    if theirs and verdict.survey.untraceable:
        verdict.unchecked.append("The reference's draws cannot be replayed in a port that cannot be traced.")
    elif opaque := [draw for draw in theirs if draw.variate is None]:
        verdict.unchecked += [
            f"The reference's {d.family} draw in {d.path or 'its top'} cannot be replayed." for d in opaque
        ]
    elif theirs and (hidden := [draw for draw in ours if draw.family == "unrecognised"]):
        verdict.unchecked += [
            f"The port's draw in {draw.path or 'its top'} cannot be replayed: it is from an unknown sampler, or inside "
            "a while loop, a cond or a custom derivative."
            for draw in hidden
        ]
    else:
        unlike = [*pairing.conflicts(), *zip(theirs, ours, strict=False)]
        verdict.faults += [Fault(a.path or b.path, f"the reference draws {a}, and the port {b}") for a, b in unlike]
        verdict.faults += [
            Fault(d.path, f"the reference draws {d}, and the port does not") for d in theirs[len(ours) :]
        ]
        verdict.faults += [
            Fault(d.path, f"the port draws {d}, and the reference does not") for d in ours[len(theirs) :]
        ]
