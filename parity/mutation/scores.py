"""What became of each mutant, and the table of them all."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from enum import StrEnum
from typing import Any

from parity.edits.edit import Edit, Flaw, Side
from parity.report import Fault, Status
from parity.reporting.text import count, place

_HEADINGS = ("kind", "mutants", "in the port", "caught", "located", "missed", "usual script", "change nothing")


class Fate(StrEnum):
    LOCATED = "located"
    MISPLACED = "caught, but not located"
    MISSED = "MISSED"
    INERT = "changes nothing"


@dataclass(frozen=True)
class Mutant:
    """`edit` in the `Port` called `port`. `usual` is whether the usual script catches it, and it shows in `config`."""

    port: str
    edit: Edit
    fate: Fate
    usual: bool = False
    config: Any = None
    fault: Fault | None = None

    def __str__(self) -> str:
        line = f"{self.fate}: {self.port}, {place(self.edit.modules[0])} of the {self.edit.side}: {self.edit}"
        if self.fate is Fate.MISPLACED and self.fault:
            line += f"; the gate names {place(self.fault.path)}"
        return f"{line}; config {self.config!r}" if self.fate in (Fate.MISPLACED, Fate.MISSED) else line


def status(mutants: Sequence[Mutant]) -> Status:
    fates = {mutant.fate for mutant in mutants} - {Fate.INERT}
    return Status.MISMATCH if Fate.MISSED in fates else Status.PARITY if fates else Status.UNCHECKED


def summary(mutants: Sequence[Mutant]) -> Iterator[str]:
    """The table by kind, its totals, and each mutant that was missed or not located."""
    if status(mutants) is Status.UNCHECKED:
        yield f"Nothing was measured: no mutant changes anything ({len(mutants)} tried)."
        return
    groups = {str(flaw): [mutant for mutant in mutants if mutant.edit.flaw is flaw] for flaw in Flaw}
    rows = [(kind, *map(str, _counts(group))) for kind, group in (groups | {"all": list(mutants)}).items() if group]
    width = max(len(row[0]) for row in rows)
    for kind, *numbers in (_HEADINGS, *rows):
        cells = (f"{number:>{len(heading)}}" for number, heading in zip(numbers, _HEADINGS[1:], strict=True))
        yield "  ".join([kind.ljust(width), *cells])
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
