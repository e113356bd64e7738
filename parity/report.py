"""The result of a comparison. Every form of report is rendered from this one object."""

from collections import Counter
from dataclasses import dataclass, field
from enum import IntEnum
from typing import TYPE_CHECKING, Any

from parity.reporting.text import describe

if TYPE_CHECKING:
    from parity.runs import Case, Precision
    from parity.tolerance import Difference


class Status(IntEnum):
    """Also the exit status of each command."""

    PARITY = 0
    MISMATCH = 1
    UNCHECKED = 2


@dataclass
class Fault:
    """One way in which the port differs. `path` is the reference's module where it starts; the top module's is ""."""

    path: str
    message: str
    seen: str = ""  # the case that showed it
    cause: str | None = None  # only ever a proved one
    difference: "Difference | None" = field(default=None, repr=False)
    case: "Case | None" = field(default=None, repr=False)
    precision: "Precision | None" = field(default=None, repr=False)


@dataclass
class LayerResult:
    """A tensor's error and allowance, as shares of its scale, in the case where it came closest to failing."""

    name: str
    precision: str
    error: float
    allowance: float


@dataclass
class DeviationResult:
    """The test of one declared deviation."""

    name: str
    reason: str
    confirmed: bool = False
    evidence: str = ""  # a case that differs without the patch
    agreed: int = 0  # cases outside its condition that agree without the patch


@dataclass
class Report:
    """What a comparison found. A case is one set of weights and inputs, in one mode."""

    faults: list[Fault] = field(default_factory=list)
    unchecked: list[str] = field(default_factory=list)  # why parity could not be established
    notes: list[str] = field(default_factory=list)
    not_compared: dict[str, str] = field(default_factory=dict)  # module path -> reason
    idle_weights: list[str] = field(default_factory=list)  # they never affected the output, so nothing checked them
    judged: int = 0
    set_aside: Counter[str] = field(default_factory=Counter)  # cases not judged in full, by reason
    worst: dict[str, float] = field(default_factory=dict)  # precision -> largest output error, as a share of its scale
    layers: list[LayerResult] = field(default_factory=list)
    deviations: list[DeviationResult] = field(default_factory=list)
    config: Any = None  # of a `Port`: the smallest that fails
    command: str | None = None  # repeats the failure

    @property
    def status(self) -> Status:
        if self.faults:
            return Status.MISMATCH
        return Status.UNCHECKED if self.unchecked or not self.judged else Status.PARITY

    @property
    def ok(self) -> bool:
        return self.status is Status.PARITY

    @property
    def first_divergence(self) -> str | None:
        """The dotted path of the reference's module where the first fault starts."""
        return self.faults[0].path if self.faults else None

    def __bool__(self) -> bool:
        """So that `assert compare(...)` can fail."""
        return self.ok

    def __str__(self) -> str:
        return describe(self)
