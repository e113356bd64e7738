"""What an excuse is."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

from parity.core.numerics import Numerics
from parity.core.reference import Expected
from parity.core.runs import Script
from parity.verdict.sides import Sides
from parity.verdict.verdicts import Verdict


@dataclass(frozen=True)
class Hearing:
    """What an excuse may use, beside the verdict so far.

    Attributes:
        final: If false, the case is only searched for a further fault, and what takes many runs is left out.
        again: `(expected, numerics, script)` judges the case anew, with the excuses that come before this one.
    """

    sides: Sides
    final: bool
    again: Callable[[Expected, Numerics, Script], Verdict]


class Excuse(NamedTuple):
    """`hear` returns the verdict that follows, and whether that forgave anything. The report counts those by `name`."""

    name: str
    hear: Callable[[Verdict, Hearing], tuple[Verdict, bool]]
