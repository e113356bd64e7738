"""Forgives a draw that only one side makes, if no result depends on it."""

import dataclasses

from parity.cases.variates import other_variates
from parity.core.tolerance import distance
from parity.verdict.excuses.excuse import Hearing
from parity.verdict.verdicts import Verdict


def idle_draws(verdict: Verdict, hearing: Hearing) -> tuple[Verdict, bool]:
    """A port that skips a layer with `where` still makes its draws, and a reference may draw for a rate of 0."""
    theirs = tuple(number for number in verdict.lone_in_reference if verdict.expected.depends_on(number))
    ours = tuple(number for number in verdict.lone_in_port if _port_depends_on(number, verdict, hearing))
    families = [{draw.family for draw in draws} for draws in verdict.lone_draws()]
    if (theirs or ours) and all(families) and families[0] != families[1]:
        return verdict, False  # these may be two samplers for one thing, of which one seems idle only by luck
    if theirs != verdict.lone_in_reference:
        verdict = verdict.noting("The reference makes draws that affect nothing, and the port does not make them.")
    forgave = (theirs, ours) != (verdict.lone_in_reference, verdict.lone_in_port)
    return verdict.but(lone_in_reference=theirs, lone_in_port=ours), forgave


def _port_depends_on(number: int, verdict: Verdict, hearing: Hearing) -> bool:
    variates, results = list(verdict.script.variates), verdict.run.results()
    if variates[number] is None:
        return True
    for variate in other_variates(verdict.survey.draws[number]):
        variates[number] = variate
        script = dataclasses.replace(verdict.script, variates=variates)
        other = hearing.sides.port.run(verdict.expected.case, verdict.numerics, script).results()
        if other.keys() != results.keys() or any(distance(results[slot], other[slot]) for slot in results):
            return True
    return False
