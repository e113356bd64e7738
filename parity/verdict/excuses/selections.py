"""Forgives another top-k selection where the scores tie within rounding. The case is then judged in full."""

import dataclasses

from parity.matching import ties
from parity.verdict.excuses.excuse import Hearing
from parity.verdict.measuring import aligned
from parity.verdict.verdicts import Verdict


def tied_selections(verdict: Verdict, hearing: Hearing) -> tuple[Verdict, bool]:
    if not (verdict.mismatches and verdict.expected.exact.choices):
        return verdict, False
    best = _reference_follows(_port_follows(verdict, hearing), hearing)
    return best, best.misfit < verdict.misfit


def _reference_follows(plain: Verdict, hearing: Hearing) -> Verdict:
    """A live reference is run again with the port's selections."""
    best, expected = plain, plain.expected
    for offers in ties.either_end(expected.exact.choices, plain.run.selections):
        if best.mismatches and (steered := expected.taking(offers, plain.numerics.standard)) is not expected:
            run = dataclasses.replace(plain.run, selections=offers)
            other = aligned(hearing.sides, plain.but(expected=steered, run=run))
            best = other if best is plain or other.misfit < best.misfit else best
    return best


def _port_follows(plain: Verdict, hearing: Hearing) -> Verdict:
    """A recording cannot be run again with the port's selections, so the port is run again with the recorded ones."""
    tried, expected = list[Verdict](), plain.expected
    for backwards in (False, True):
        verdict = plain
        for _ in range(2 * len(plain.run.selections)):  # one selection can change the next
            script = expected.imposing(verdict.script, verdict.run.selections, plain.numerics.standard, backwards)
            if not script:
                break
            run = hearing.sides.port.run(expected.case, plain.numerics, script)
            verdict = aligned(hearing.sides, plain.but(script=script, run=run))
        if not verdict.mismatches:
            return verdict
        tried.append(verdict)
    return min(tried, key=lambda verdict: verdict.misfit)
