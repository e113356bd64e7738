"""Locates faults by value alone, and looks past each one by *healing* the port.

A weight is the same on both sides, so the activations that it is combined with correspond even when they differ.
Healing gives the port the reference's value at each of those *anchors*. What is then still wrong is another fault.
"""

import dataclasses
import functools
from collections import Counter, defaultdict
from collections.abc import Container, Iterator, Mapping
from typing import NamedTuple

import numpy as np

from parity.core.flows import Flow, Operation, Value
from parity.core.layouts import Layout
from parity.core.numerics import Precision
from parity.core.runs import Kind, Slot
from parity.core.tolerance import Difference, distance, scale_of
from parity.diagnosis.gradients import after, gradient_start, sender
from parity.diagnosis.starts import Start, start_of
from parity.diagnosis.twinning import Catalogued, Twinning
from parity.matching.twins import Twins
from parity.matching.values import nearest_fit, possible_fits
from parity.verdict.judge import Judge
from parity.verdict.verdicts import Verdict

# Two values are twins within this share of their size, or within a small part of the error that is sought.
_TOLERANCE = {Precision.FLOAT64: (1e-13, 1e-10)}
_ROUGH = (2e-6, 1e-4)


class Finding(NamedTuple):
    """Where a fault starts, and a tensor that shows it and no other fault."""

    start: Start
    difference: Difference


class _Anchor(NamedTuple):
    """`user` combines `ours` with a weight, and the reference combines `theirs` with it."""

    user: Operation
    ours: Value
    theirs: Value
    slot: Slot


class Healed:
    """The flows of a failed case. It is `possible` if both sides can give theirs."""

    paths: frozenset[str] = frozenset()  # no layer is forced

    def __init__(self, judge: Judge, verdict: Verdict) -> None:
        self._port, self._verdict = judge.sides.port, verdict
        self._values = [d for d in verdict.mismatches if not d.slot.kind.is_gradient]
        backward = bool(verdict.mismatches) and not self._values
        self._script = dataclasses.replace(
            verdict.script, flow="all", cotangents=verdict.script.cotangents if backward else ()
        )
        self._plain = self._run({}) or Flow()
        self._theirs = verdict.expected.flow("all", gradients=backward) or Flow()
        self.possible = bool(self._plain.operations and self._theirs.operations)
        low, high = _TOLERANCE.get(verdict.numerics.standard, _ROUGH)
        share = max((d.error / d.scale for d in verdict.mismatches if d.scale), default=1)
        self._tolerance = float(np.clip(share / 300, low, high))
        self._local: dict[Slot, Difference] = {}  # at the anchors that were healed, and at the outputs

    @functools.cached_property
    def _catalogued(self) -> Catalogued:
        return Catalogued(self._theirs, self._tolerance)

    @property
    def marked(self) -> Mapping[tuple[str, str], Value]:
        return self._plain.marked | {(Kind.OUTPUT, name): value for name, value in self._plain.outputs.items()}

    def user_of(self, layer: str, scopes: Container[str]) -> Operation | None:
        """The operation in one of `scopes` that answers for the gradient of what `layer` returns."""
        value = self._plain.marked.get((Kind.LAYER, layer))
        outside = {result for each in self._plain.operations if each.scope not in scopes for result in each.results}
        users = [each for each in after(self._plain, {value}, outside) if each.scope in scopes] if value else []
        return next(iter(sender(users)), None)

    def findings(self) -> list[Finding]:
        """One for each time that a fault happens, in the order of computation."""
        if not self.possible:
            return []
        plain = Twinning(self._catalogued, self._plain)
        if self._script.cotangents:
            start = gradient_start(plain, self._verdict)
            return [Finding(start, self._verdict.mismatches[-1])] if start else []
        anchors = [anchor for anchor in self._anchors(self._plain) if not self._agrees(anchor, plain)]
        twinning, flow = plain, self._plain
        for _ in range(3):  # healing with a value that the port holds otherwise by design would only spread doubt
            twinning, flow, again = self._healing(anchors) if anchors else (plain, self._plain, [])
            trusted = {new.slot for new in again if twinning.is_cleared(new.user)}
            if len(trusted) == len(anchors):
                break
            anchors = [anchor for anchor in anchors if anchor.slot in trusted]
        ends = [(anchor.ours, anchor.user, self._difference(anchor)) for anchor in again]
        ends += [(value, Operation("return", [value], []), found) for value, found in self._results(flow)]
        self._local = {found.slot: found for _, _, found in ends}
        shown: dict[Operation, Difference] = {}
        for value, user, found in (end for end in ends if not end[2].ok):
            shown.setdefault(twinning.symptom_of(value) or user, found)
        order = {operation: number for number, operation in enumerate(flow.operations)}
        symptoms = sorted(shown, key=lambda symptom: order.get(symptom, len(order)))
        return [Finding(start_of(twinning, symptom), shown[symptom]) for symptom in symptoms]

    def differences(self) -> tuple[list[Difference], None]:
        """The tensors at the anchors and the outputs, once all before each is healed."""
        self.findings()
        anchors = [self._difference(anchor) for anchor in self._anchors(self._plain)]
        return [self._local.get(found.slot, found) for found in (*anchors, *self._verdict.differences)], None

    def pair(self, slot: Slot) -> tuple[np.ndarray, np.ndarray] | None:
        """A tensor that shows a fault, from a new run of the reference, and the port's."""
        if not self._local:
            self.findings()
        if slot not in self._local or not (flow := self._verdict.expected.flow("all")):
            return None
        value = flow.outputs.get(slot.name) if slot.kind is Kind.OUTPUT else dict(_uses(flow)).get(slot)
        return None if value is None or value.array is None else (value.array, self._local[slot].actual)

    def _run(self, replaced: Mapping[Value, np.ndarray]) -> Flow | None:
        return self._port.flow(self._verdict.expected.case, self._verdict.numerics, self._script, replaced)

    def _healing(self, anchors: list[_Anchor]) -> tuple[Twinning, Flow, list[_Anchor]]:
        """The flow with `anchors` healed, and those anchors in it."""
        flow = self._run({anchor.ours: self._fit(anchor).inverse().apply(anchor.theirs.elements) for anchor in anchors})
        assert flow
        places = {operation: number for number, operation in enumerate(self._plain.operations)}
        users = (flow.operations[places[anchor.user]] for anchor in anchors)
        again = [
            a._replace(user=user, ours=user.operands[a.user.operands.index(a.ours)])
            for a, user in zip(anchors, users, strict=True)
        ]
        return Twinning(self._catalogued, flow, {anchor.ours for anchor in again}), flow, again

    def _anchors(self, flow: Flow) -> list[_Anchor]:
        """A weight is known by its largest magnitude, which it keeps in any layout, and when it is fused or split."""
        uses, anchors, taken = defaultdict[float, list[tuple[Slot, Value]]](list), {}, Counter[tuple[float, int]]()
        peaks = {key: scale_of(weight) for key, weight in self._verdict.expected.case.weights.items() if weight.size}
        for slot, value in _uses(self._theirs):
            uses[peaks.get(slot.name, 0)].append((slot, value))
        for user in (
            each for each in flow.operations if len(each.activations) == len(each.weights) == 1 and not each.moves
        ):
            (ours,), (weight,) = user.activations, user.weights
            if weight.array is not None and ours.array is not None and ours.array.dtype.kind == "f" and ours.maker:
                peak = scale_of(weight.array)
                fitting = [(slot, theirs) for slot, theirs in uses[peak] if peak and theirs.size == ours.size]
                if fitting[taken[peak, ours.size] :] and ours not in anchors:
                    slot, theirs = fitting[taken[peak, ours.size]]
                    anchors[ours] = _Anchor(user, ours, theirs, slot)
                taken[peak, ours.size] += 1
        return list(anchors.values())

    def _agrees(self, anchor: _Anchor, plain: Twinning) -> bool:
        return plain.is_cleared(anchor.user) or self._difference(anchor).ok

    def _fit(self, anchor: _Anchor) -> Layout:
        ours, theirs = anchor.ours.elements, dict[int | str, np.ndarray]({0: anchor.theirs.elements})
        return nearest_fit(possible_fits(theirs, ours), theirs, ours).layout

    def _difference(self, anchor: _Anchor) -> Difference:
        return self._between(anchor.slot, anchor.theirs.elements, self._fit(anchor).apply(anchor.ours.elements))

    def _between(self, slot: Slot, expected: np.ndarray, actual: np.ndarray) -> Difference:
        scale = scale_of(expected)
        return Difference(slot, distance(expected, actual), 4 * self._tolerance * scale, scale, expected, actual)

    def _results(self, flow: Flow) -> Iterator[tuple[Value, Difference]]:
        """The outputs that were wrong, as they are in `flow`; and the state, if only that was."""
        wrong = {found.slot: found for found in self._values}
        for ours, theirs in self._verdict.outputs.items():
            if (found := wrong.get(Slot(Kind.OUTPUT, theirs))) and (array := flow.outputs[ours].array) is not None:
                actual = self._verdict.expected.unjudged.covered(found.slot, found.expected, array, finite=True)
                yield flow.outputs[ours], self._between(found.slot, found.expected, actual)
        for found in (found for found in self._values if found.slot.kind is Kind.STATE):
            twins = Twins(((value, value.array) for value in flow.state if value.array is not None), self._tolerance)
            yield from ((value, found) for value in twins.of(found.actual)[:1])


def _uses(flow: Flow) -> Iterator[tuple[Slot, Value]]:
    """Each activation that the reference combines with a weight, named by that weight's key and its number of uses."""
    counts, seen = Counter[str](), set[tuple[str, Value]]()
    for operation in (
        each for each in flow.operations if len(each.activations) == len(each.weights) == 1 and not each.moves
    ):
        (value,), keys = operation.activations, operation.weights[0].keys
        if keys and (keys[0], value) not in seen:
            seen.add((keys[0], value))
            yield Slot(Kind.WEIGHT_INPUT, keys[0], counts[keys[0]]), value
            counts[keys[0]] += 1
