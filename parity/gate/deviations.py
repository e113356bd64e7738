"""Tests a port's deviations: each one without its own patch, and with all the others."""

from collections.abc import Iterator, Sequence

from parity.baseline import Baseline
from parity.declarations import Config, Deviation, Port
from parity.examination import Reference
from parity.gate.depths import LIGHT
from parity.gate.rearrangement import find_rearrangement
from parity.gate.subjects import Subject, patched_reference
from parity.location import locate
from parity.report import DeviationResult, Fault, Rearrangement
from parity.runs import Case, Precision
from parity.tally import Tally

_PROBES = ("normal", "wide", "partly constant")
# A deviation may depend on the data. It is looked for in this many more configs before it is called stale.
_MORE_CONFIGS = 8


class Claims:
    def __init__(self, port: Port, tally: Tally) -> None:
        self._port, self._report = port, tally.report
        self._report.deviations = [DeviationResult(d.name, d.reason) for d in port.deviations]
        self._results = list(zip(port.deviations, self._report.deviations, strict=True))

    def test(self, subject: Subject) -> None:
        for deviation, result in self._results:
            shows = deviation.shows(subject.config)
            if shows and result.confirmed:
                continue
            for found in _without(deviation, subject, subject.cases(_PROBES)):
                if found and shows:
                    result.confirmed, result.evidence = True, _evidence(found, subject.config)
                    result.rearrangement = _rearrangement(deviation, subject)
                    break
                if found:
                    found.message = f"the deviation {deviation.name!r} shows outside its condition: {found.message}"
                    self._report.faults.append(found)
                    return
                result.agreed += not shows

    def conclude(self, pool: Sequence[Config], seed: int) -> None:
        for deviation, result in self._results:
            showing = [config for config in pool if deviation.shows(config)]
            for config in showing[-_MORE_CONFIGS:]:
                if not (result.confirmed or self._report.faults):
                    self.test(Subject(self._port, config, seed, LIGHT))
            if not showing and not result.confirmed:
                self._report.unchecked.append(f"No config meets the condition of the deviation {deviation.name!r}.")
            elif not (result.confirmed or self._report.faults):
                self._report.faults.append(_stale(deviation))

    def explain(self, subject: Subject, failing: Case, precision: Precision) -> None:
        """A patch for what upstream has since fixed can itself break parity."""
        for deviation in self._port.deviations:
            suspect = precision is Precision.FLOAT64 and deviation.shows(subject.config)
            if suspect and list(_without(deviation, subject, iter([failing]))) == [None]:
                self._report.faults.insert(0, _stale(deviation))


def _without(deviation: Deviation, subject: Subject, cases: Iterator[Case]) -> Iterator[Fault | None]:
    """For each case that can be judged, how the port differs from the reference that lacks this patch, if it does."""
    reference = _unpatched(deviation, subject)
    examination = subject.examination(Tally())
    for case in cases:
        baseline = reference.answer(case)
        if not isinstance(baseline, Baseline):
            if isinstance(subject.reference.answer(case), Baseline):
                yield Fault("", baseline, seen=str(case))
            continue
        verdict = examination.verdict(baseline, Precision.FLOAT64)
        if verdict.failed:
            yield locate(examination.judge, verdict, forced=False)[0]
        elif not (verdict.set_aside or verdict.unchecked):
            yield None


def _unpatched(deviation: Deviation, subject: Subject) -> Reference:
    others = [other for other in subject.port.deviations if other is not deviation]
    reference = patched_reference(subject.port, subject.config, others, subject.seed)
    reference.side.paths = subject.link.paths
    return reference


def _rearrangement(deviation: Deviation, subject: Subject) -> Rearrangement | None:
    cases = [subject.case(probe, subject.port.modes[0]) for probe in subject.probes[:2]]
    return find_rearrangement(subject.reference.side, _unpatched(deviation, subject).side, cases)


def _evidence(found: Fault, config: Config) -> str:
    size = f", by {found.difference.error:.2g}" if found.difference and not found.difference.misshapen else ""
    return f"without its patch, {found.message}{size}, for {config!r}"


def _stale(deviation: Deviation) -> Fault:
    message = "is stale: the port agrees with the reference without its patch. If upstream has changed, remove it"
    return Fault("", f"the deviation {deviation.name!r} {message}")
