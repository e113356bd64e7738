"""Gives each fault its line in the port, and reports a fault that repeats in several layers once."""

import dataclasses
from collections.abc import Sequence

from parity.core.branches import Site
from parity.core.report import Fault
from parity.core.runs import Kind, owner_of
from parity.diagnosis.healed import Finding, Healed
from parity.diagnosis.starts import Start
from parity.diagnosis.written import built_at
from parity.verdict.judge import Judge
from parity.verdict.verdicts import Verdict


def faults_by_value(judge: Judge, verdict: Verdict) -> list[Fault]:
    """The faults of a port with no paired layers: one for each time that a fault happens."""
    findings = Healed(judge, verdict).findings() if verdict.mismatches else []
    if verdict.faults:  # a wrong draw, say, accounts for the values
        return [_drawn(fault, findings, is_first=not number) for number, fault in enumerate(verdict.faults)]
    faults = [_placed(_fault(finding, judge), finding) for finding in findings]
    # After a fault, no value can show that a draw is read rightly, so a second fault could not be told from that.
    return [fault for fault in faults if not verdict.bindings or fault.source == faults[0].source]


def with_lines(judge: Judge, verdict: Verdict, faults: Sequence[Fault]) -> list[Fault]:
    """`faults`, which were located by layers in this case, with their lines."""
    healed = Healed(judge, verdict)
    findings, layers = healed.findings(), judge.sides.correspondence.values.layers

    def placed(fault: Fault) -> Fault:
        slot = fault.difference.slot if fault.difference else None
        homes = {_home(path, layers) for path in (fault.path, fault.caller) if path is not None}
        for finding in findings:
            scope = finding.start.operation.scope
            if scope in homes or ("*" in scope and _path(finding).startswith(fault.path)):
                return _placed(fault, finding)
        if slot and slot.kind is Kind.LAYER_COTANGENT and (user := healed.user_of(slot.name, homes)):
            return fault.at(user.site)
        marks: list[tuple[str, str]] = [(Kind.LAYER_INPUT, slot.name)] if slot and slot.kind is Kind.LAYER_INPUT else []
        marks += [(Kind.LAYER, home) for home in homes] + [mark for mark in healed.marked if mark[0] == Kind.OUTPUT]
        maker = next((healed.marked[mark].maker for mark in marks if mark in healed.marked), None)
        return fault.at((maker.layer and built_at(maker.layer)) or maker.site) if maker else fault

    return [fault if fault.source else placed(fault) for fault in faults]


def merged(faults: Sequence[Fault], judge: Judge) -> list[Fault]:
    """Faults at one expression of the port are one, unless they are in stock layers of different kinds."""
    types, groups = judge.sides.reference.description.types or {}, dict[object, list[Fault]]()
    for number, fault in enumerate(faults):
        kind = None if judge.sides.is_unnamed else types.get(fault.path, ("",))[0]
        where = (fault.source or fault.reference_source) if judge.sides.is_unnamed else fault.site
        groups.setdefault((where, kind) if where else number, []).append(fault)
    found = []
    for first, *others in groups.values():
        paths = tuple(dict.fromkeys(fault.path for fault in (first, *others)))
        tensors = tuple(dict.fromkeys(key for fault in (first, *others) for key in fault.tensors))
        found.append(dataclasses.replace(first, layers=paths if len(paths) > 1 else (), tensors=tensors))
    return found


def _drawn(fault: Fault, findings: Sequence[Finding], *, is_first: bool) -> Fault:
    """Among draws that are alike, only values show which one is missing. A stock layer's is set where it is built."""
    if fault.site:
        return fault.at(built_at(fault.site)) if fault.reference_source else fault
    if not findings:
        return fault
    fault = dataclasses.replace(fault, path=_path(findings[0]), reference_source="") if is_first else fault
    return _placed(fault, findings[0])


def _fault(finding: Finding, judge: Judge) -> Fault:
    tensors = tuple(finding.start.tensors) if judge.sides.correspondence.weights.is_users else ()
    message = f"given the same values, this line {finding.start.what}"
    return Fault(_path(finding), message, difference=finding.difference, tensors=tensors)


def _path(finding: Finding) -> str:
    """A stock layer is not to blame for what it is given."""
    start = finding.start
    if not start.counterpart:
        return finding.difference.slot.owner
    is_given = start.counterpart.weights and (start.operation is not start.symptom or not start.symptom.weights)
    is_layer = all(
        owner_of(key) == start.counterpart.scope for weight in start.counterpart.weights for key in weight.keys
    )
    return (
        owner_of(start.counterpart.scope)
        if is_given and is_layer and start.operation.moves
        else start.counterpart.scope
    )


def _placed(fault: Fault, finding: Finding) -> Fault:
    counterpart = finding.start.counterpart
    return fault.at(_line_of(finding.start), counterpart.site if counterpart and not fault.reference_source else None)


def _home(path: str, layers: frozenset[str]) -> str:
    return path if not path or path in layers else _home(owner_of(path), layers)


def _line_of(start: Start) -> Site | None:
    layer = start.operation.layer
    return start.caller or (layer and start.in_options and built_at(layer)) or start.operation.site
