"""Gives each fault its line in the port, and reports a fault that repeats in several layers once."""

import ast
import dataclasses
import linecache
from collections.abc import Sequence

from parity.core.branches import Site
from parity.core.flows import Operation
from parity.core.report import Fault
from parity.core.runs import Kind, owner_of
from parity.diagnosis.healed import Finding, Healed
from parity.verdict.judge import Judge
from parity.verdict.verdicts import Verdict


def faults_by_value(judge: Judge, verdict: Verdict) -> list[Fault]:
    """The faults of a port with no paired layers: one for each time that a fault happens."""
    findings = Healed(judge, verdict).findings() if verdict.mismatches else []
    if verdict.faults:  # a wrong draw, say, accounts for the values
        return [fault if fault.source or not findings else _placed(fault, findings[0]) for fault in verdict.faults]
    return [_placed(_fault(finding, judge), finding) for finding in findings]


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
        marks = [(Kind.LAYER_INPUT, slot.name)] if slot and slot.kind is Kind.LAYER_INPUT else []
        marks += [(Kind.LAYER, home) for home in homes] + [mark for mark in healed.marked if mark[0] == Kind.OUTPUT]
        maker = next((healed.marked[mark].maker for mark in marks if mark in healed.marked), None)
        return fault.at(_line_of(maker) if maker else None)

    return [fault if fault.source else placed(fault) for fault in faults]


def merged(faults: Sequence[Fault], judge: Judge) -> list[Fault]:
    """Faults at one expression of the port are one, unless they are in stock layers of different kinds."""
    types, groups = judge.sides.reference.description.types or {}, dict[object, list[Fault]]()
    for number, fault in enumerate(faults):
        kind = None if judge.sides.is_unnamed else types.get(fault.path, ("",))[0]
        where = fault.site and (fault.site[:2] if judge.sides.is_unnamed else fault.site)
        groups.setdefault((where, kind) if where else number, []).append(fault)
    found = []
    for first, *others in groups.values():
        paths = tuple(dict.fromkeys(fault.path for fault in (first, *others)))
        tensors = tuple(dict.fromkeys(key for fault in (first, *others) for key in fault.tensors))
        found.append(dataclasses.replace(first, layers=paths if len(paths) > 1 else (), tensors=tensors))
    return found


def _fault(finding: Finding, judge: Judge) -> Fault:
    tensors = tuple(finding.tensors) if judge.sides.correspondence.weights.is_users else ()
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
    return fault.at(
        _line_of(finding.start.operation), counterpart.site if counterpart and not fault.reference_source else None
    )


def _home(path: str, layers: frozenset[str]) -> str:
    return path if not path or path in layers else _home(owner_of(path), layers)


def _line_of(operation: Operation) -> Site | None:
    """What a stock layer computes is set where it is built. One whose first step is wrong may be the wrong layer."""
    is_inside = any(v.maker and v.maker.layer == operation.layer and not v.maker.moves for v in operation.activations)
    return (operation.layer and is_inside and _built_at(operation.layer)) or operation.site


def _built_at(call: Site) -> Site | None:
    """For a call such as `self.norm(x)`, the line of its class that sets `self.norm`."""
    try:
        tree = ast.parse("".join(linecache.getlines(call.file)))
    except SyntaxError:  # the file has changed
        return None
    for kind in (node for node in ast.walk(tree) if isinstance(node, ast.ClassDef)):
        calls = [n for n in ast.walk(kind) if isinstance(n, ast.Call) and (n.end_lineno, n.end_col_offset) == call[1:]]
        used = {name for node in calls[:1] for name in map(_own_attribute, ast.walk(node.func)) if name}
        for node in (node for node in ast.walk(kind) if isinstance(node, ast.Assign)):
            if used.intersection(_own_attribute(each) for target in node.targets for each in ast.walk(target)):
                return Site(call.file, node.lineno, call.column)
    return None


def _own_attribute(node: ast.AST) -> str | None:
    is_own = isinstance(node, ast.Attribute) and isinstance(node.value, ast.Name) and node.value.id == "self"
    return node.attr if is_own and isinstance(node, ast.Attribute) else None
