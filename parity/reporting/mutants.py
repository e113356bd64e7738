"""The table of mutants."""

from collections.abc import Iterator, Sequence

from parity.checks.mutation.scores import Fate, Mutant, status
from parity.core.report import Status
from parity.core.words import count
from parity.diagnosis.edits.edit import Flaw, Side
from parity.reporting.grids import plain_grid

_HEADINGS = ("kind", "mutants", "in the port", "caught", "located", "missed", "usual script", "change nothing")


def summary(mutants: Sequence[Mutant]) -> Iterator[str]:
    """The table by kind, its totals, and each mutant that was missed or not located."""
    if status(mutants) is Status.UNCHECKED:
        yield f"Nothing was measured: no mutant changes anything ({len(mutants)} tried)."
        return
    groups = {str(flaw): [mutant for mutant in mutants if mutant.edit.flaw is flaw] for flaw in Flaw}
    rows = [(kind, *map(str, _counts(group))) for kind, group in (groups | {"all": list(mutants)}).items() if group]
    yield from plain_grid(_HEADINGS, rows, right=_HEADINGS[1:])
    total, in_port, caught, located, _, usual, _ = _counts(mutants)
    yield ""
    yield (
        f"Of {count(total, 'mutant')}, the gate catches {caught} ({100 * caught // total}%) and locates {located} "
        f"({100 * located // total}%). The usual script catches {usual} ({100 * usual // total}%)."
    )
    yield (
        f"Planted in the NNX port: {in_port}. Planted in the torch reference, which makes the same disagreement "
        f"with no compilation: {total - in_port}."
    )
    yield "The usual script: default weights, one N(0, 1) input, eval mode, float32, 1e-4, with draws replayed."
    yield from (str(mutant) for mutant in mutants if mutant.fate in (Fate.MISSED, Fate.MISPLACED))


def _counts(mutants: Sequence[Mutant]) -> tuple[int, ...]:
    fates = [mutant.fate for mutant in mutants]
    live = [mutant for mutant in mutants if mutant.fate is not Fate.INERT]
    return (
        len(live),
        sum(mutant.edit.side is Side.PORT for mutant in live),
        len(live) - fates.count(Fate.MISSED),
        fates.count(Fate.LOCATED),
        fates.count(Fate.MISSED),
        sum(mutant.usual for mutant in live),
        fates.count(Fate.INERT),
    )
