"""A report as plain text."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

from parity.core.report import Fault, Report
from parity.core.words import count, place, printable, some

_MOST_NAMES = 12


def describe(report: Report) -> str:
    return "\n".join("\n   | ".join(map(printable, line.split("\n"))) for line in _lines(report))


def headline(report: Report) -> str:
    if report.faults:
        first = report.faults[0]
        return f"MISMATCH: {count(len(report.faults), 'fault')}, starting in {place(first.path)}" + (
            f", at {first.source}" if first.source else ""
        )
    if not report.ok:
        return "COULD NOT CHECK"
    if report.raises:
        return f"THE REFERENCE RAISES as claimed, at {count(report.judged, 'config')}: {report.raises}"
    worst = " and ".join(f"{error:.1e} in {precision}" for precision, error in report.worst.items())
    return f"PARITY in {count(report.judged, 'case')}; {len(report.unreached)} unreached" + (
        f"; worst output error {worst}" if worst else ""
    )


def _lines(report: Report) -> Iterator[str]:
    yield headline(report)
    if report.config is not None:
        yield f"Smallest config: {report.config!r}"
    for number, fault in enumerate(report.faults, 1):
        yield from _fault(number, fault)
    yield from report.unchecked
    yield from remarks(report)
    yield from (f"Deviation confirmed, {d.name}: {d.evidence}" for d in report.deviations if d.confirmed)
    if report.command:
        yield f"Repeat with: {report.command}"
    if report.replay:
        yield f"Or anywhere, from the saved case: {report.replay}"


def remarks(report: Report) -> Iterator[str]:
    """What was not checked, and the notes."""
    yield from (f"Set aside, {count(number, 'case')}: {reason}." for reason, number in report.set_aside.items())
    if report.excused:
        yield f"Excuses used: {'; '.join(f'{name} in ' + count(n, 'case') for name, n in report.excused.items())}."
    by_reason = defaultdict(list)
    for path, reason in report.not_compared.items():
        by_reason[reason].append(path)
    yield from (f"Layers not compared ({reason}): {_names(paths)}" for reason, paths in by_reason.items())
    if report.idle_weights:
        yield f"Weights that never affected the output, and so are unchecked: {_names(report.idle_weights)}"
    listed = [each for each in report.unreached if each.kind != "weight"]
    yield from (f"Unreached: {each}" for each in listed[:_MOST_NAMES])
    if len(listed) > _MOST_NAMES:
        yield f"Unreached: {len(listed) - _MOST_NAMES} more, which `report.unreached` and the JSON report list."
    yield from (f"Note: {note}" for note in report.notes)


def _fault(number: int, fault: Fault) -> Iterator[str]:
    yield f"{number}. {place(fault.path)}: {fault.message}"
    if fault.source:
        yield f"   port       {fault.source}: {fault.line}"
    if fault.reference_source:
        yield f"   reference  {fault.reference_source}: {fault.reference_line}"
    if fault.layers:
        yield f"   it repeats in {count(len(fault.layers), 'layer')}: {_names(fault.layers)}"
    if fault.tensors and fault.source and not fault.cause:
        yield f"   if the line is right, see how these are converted: {_names(fault.tensors)}"
    if fault.difference:
        yield f"   {fault.difference}"
    if fault.seen:
        yield f"   seen in {fault.seen}"
    if fault.cause:
        yield f"   cause: {fault.cause}"
    if fault.advice:
        yield f"   {fault.advice}"


def _names(names: Sequence[str]) -> str:
    return some(names, _MOST_NAMES)
