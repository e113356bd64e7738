"""Searches for the reading of the draws under which the values agree. One reading must serve every case."""

from collections.abc import Callable, Iterator

from parity.matching.draws import Bindings
from parity.verdict.verdicts import Verdict

# A draw whose elements land in the wrong places moves some tensor by far more than this many allowances.
_MISPLACED = 64


def may_be_misread(verdict: Verdict) -> bool:
    tolerance, standard = verdict.expected.tolerance, verdict.numerics.standard
    found = (d for d in verdict.mismatches if d.slot in tolerance.scales)
    return bool(verdict.bindings) and any(d.error > _MISPLACED * tolerance.uncapped(d.slot, standard) for d in found)


def best_reading(first: Verdict, attempt: Callable[[Bindings], Verdict], holds: Callable[[Bindings], bool]) -> Verdict:
    """The best verdict that `attempt` gives, among the readings that `holds` accepts for the earlier cases."""
    best, pairing, tried = first, first.pairing, [first.bindings]

    def candidates() -> Iterator[Bindings]:
        for _ in range(2):
            before = best
            for number in sorted(before.bindings):
                yield from pairing.neighbours(best.bindings, number)
            if best is before:
                break
        yield from pairing.combinations(best.bindings)
        yield from pairing.combinations(pairing.bindings)

    for bindings in candidates():
        if bindings not in tried:
            tried.append(bindings)
            verdict = attempt(bindings)
            if not verdict.raised and verdict.misfit < best.misfit and holds(bindings):
                best = verdict
            if not best.mismatches:
                break
    return best
