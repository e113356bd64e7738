"""Tests a port's deviations: each one without its own patch, and with all the others."""

import dataclasses
from collections.abc import Iterable, Sequence

from parity.backends.torch.reference import LiveReference
from parity.cases.depths import LIGHT, Check
from parity.checks.configured import PortAtConfig, patched_reference
from parity.checks.declarations import Config, Deviation, Port
from parity.core.case import Case
from parity.core.errors import Refused
from parity.core.numerics import FLOAT64
from parity.core.report import DeviationResult, Fault, Rearrangement
from parity.diagnosis.methods import FIRST_DIFFERENCE
from parity.diagnosis.rearrangement import find_rearrangement
from parity.verdict.session import IfRefused, Session, Trial

_PROBES = ("normal", "wide", "partly constant")
_CHECKS = (Check(FLOAT64),)
# A deviation may depend on the data. It is looked for in this many more configs before it is called stale.
_MORE_CONFIGS = 8


class DeviationTests:
    """Is shown the port at each config that passed, and tells `session` what becomes of each deviation."""

    def __init__(self, session: Session, port: Port) -> None:
        self._session, self._port = session, port
        self._results = [DeviationResult(deviation.name, deviation.reason) for deviation in port.deviations]
        session.describe(deviations=self._results)

    def test(self, built: PortAtConfig) -> None:
        for number, deviation in enumerate(self._port.deviations):
            result, shows = self._results[number], deviation.shows(built.config)
            if shows and result.confirmed:
                continue
            unpatched = _unpatched(deviation, built)
            found, agreed = _differs(unpatched, built, (trial.case for trial in built.trials(_PROBES)))
            if found and shows:
                evidence, moved = _evidence(found, built.config), _rearrangement(unpatched, built)
                self._results[number] = dataclasses.replace(
                    result, confirmed=True, evidence=evidence, rearrangement=moved
                )
            elif found:
                message = f"the deviation {deviation.name!r} shows outside its condition: {found.message}"
                return self._session.add_faults([dataclasses.replace(found, message=message)])
            elif not shows:
                self._results[number] = dataclasses.replace(result, agreed=result.agreed + agreed)

    def conclude(self, pool: Sequence[Config], seed: int) -> None:
        """Looks further for each deviation that has not shown yet, and then calls it stale."""
        session = self._session
        for number, deviation in enumerate(self._port.deviations):
            showing = [config for config in pool if deviation.shows(config)]
            for config in showing[-_MORE_CONFIGS:]:
                is_open = not (self._results[number].confirmed or session.faults)
                if is_open and (built := PortAtConfig.build(session, self._port, config, seed, LIGHT)):
                    self.test(built)
            if not showing and not self._results[number].confirmed:
                session.cannot_check(f"No config meets the condition of the deviation {deviation.name!r}.")
            elif not (self._results[number].confirmed or session.faults):
                session.add_faults([_stale(deviation)])

    def look_for_harm(self, built: PortAtConfig, failing: Case, check: Check) -> None:
        """A patch for what upstream has since fixed can itself be why the `failing` case fails."""
        for deviation in self._port.deviations:
            is_suspect = check.numerics == FLOAT64 and deviation.shows(built.config)
            if is_suspect and _differs(_unpatched(deviation, built), built, [failing]) == (None, 1):
                self._session.add_faults([_stale(deviation)], first=True)


def _differs(unpatched: LiveReference, built: PortAtConfig, cases: Iterable[Case]) -> tuple[Fault | None, int]:
    """How the port first differs from the reference that lacks a patch, if it does, and in how many cases it agrees."""
    session = Session(FIRST_DIFFERENCE)
    session.run(built.judge.fork(reference=unpatched), (Trial(case, _CHECKS, IfRefused.OUT_OF_SCOPE) for case in cases))
    for case, reason in session.refusals:
        try:
            built.judge.expect(built.case(case.probe, case.mode, gradients=case.gradients))
        except Refused:
            continue
        return Fault("", reason, seen=str(case)), 0
    return next(iter(session.faults), None), session.report().judged


def _unpatched(deviation: Deviation, built: PortAtConfig) -> LiveReference:
    others = [other for other in built.port.deviations if other is not deviation]
    return patched_reference(built.port, built.config, others, built.seed)


def _rearrangement(unpatched: LiveReference, built: PortAtConfig) -> Rearrangement | None:
    sides, cases = built.judge.sides, [built.case(probe, built.port.modes[0]) for probe in built.probes[:2]]
    return find_rearrangement(sides.reference.runner, unpatched.runner, sides.correspondence.values.layers, cases)


def _evidence(found: Fault, config: Config) -> str:
    size = f", by {found.difference.error:.2g}" if found.difference and not found.difference.misshapen else ""
    return f"without its patch, {found.message}{size}, for {config!r}"


def _stale(deviation: Deviation) -> Fault:
    message = "is stale: the port agrees with the reference without its patch. If upstream has changed, remove it"
    return Fault("", f"the deviation {deviation.name!r} {message}")
