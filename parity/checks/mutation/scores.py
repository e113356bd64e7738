"""What became of each mutant."""

from collections.abc import Sequence
from dataclasses import dataclass
from enum import StrEnum
from typing import Any

from parity.core.report import Fault, Status
from parity.core.words import place
from parity.diagnosis.edits.edit import Edit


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
