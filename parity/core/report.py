"""The result of a comparison. Every form of report is rendered from this one object."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from enum import IntEnum
from os import PathLike
from typing import TYPE_CHECKING, Any, ClassVar, Protocol

from parity.core.branches import Site

if TYPE_CHECKING:
    from parity.core.case import Case
    from parity.core.numerics import Numerics
    from parity.core.tolerance import Difference


class Status(IntEnum):
    """Also the exit status of each command."""

    PARITY = 0
    MISMATCH = 1
    UNCHECKED = 2

    @classmethod
    def of_all(cls, statuses: Iterable["Status"]) -> "Status":
        """A mismatch outranks all else. Checking nothing is not parity."""
        found = set(statuses)
        return cls.MISMATCH if cls.MISMATCH in found else max(found, default=cls.UNCHECKED)


@dataclass(frozen=True)
class Fault:
    """One way in which the port differs. `path` is the reference's module where it starts; the top module's is "".

    Attributes:
        source: The line of the port where it starts, such as "model.py:42". `line` is that line's text.
        reference_source: The line of the reference that does the same job. `reference_line` is its text.
        layers: The modules in which it repeats, if there are several. `path` is the first.
        tensors: The weights that the faulty operation takes, if they come from the user's converter or loader.
    """

    path: str
    message: str
    seen: str = ""  # the case that showed it
    cause: str | None = None  # only ever a proved one
    caller: str | None = None  # the module whose code is at fault, if `path` is a layer that it leaves out or adds
    advice: str | None = None  # how to keep such a case out, if the port need not take it
    source: str = ""
    line: str = ""
    reference_source: str = ""
    reference_line: str = ""
    layers: tuple[str, ...] = ()
    tensors: tuple[str, ...] = ()
    site: Site | None = field(default=None, repr=False)  # the expression on that line
    difference: "Difference | None" = field(default=None, repr=False)
    case: "Case | None" = field(default=None, repr=False)
    numerics: "Numerics | None" = field(default=None, repr=False)

    def at(self, port: Site | None, reference: Site | None = None) -> "Fault":
        """The same fault with those of its lines that are given."""
        fault = replace(self, source=str(port.opening), line=port.opening.text, site=port) if port else self
        theirs = reference and reference.opening
        return replace(fault, reference_source=str(theirs), reference_line=theirs.text) if theirs else fault


@dataclass(frozen=True)
class Unreached:
    """Something that no case exercised, and that a pass therefore says nothing about."""

    kind: str  # "branch", "input", "weight" or "schedule"
    what: str
    source: str = ""  # such as "model.py:42"
    text: str = ""  # of that line
    reason: str | None = None  # from a comment `# unreachable: ...` there
    file: str = field(default="", repr=False)

    def __str__(self) -> str:
        where = f"{self.source}: " if self.source else ""
        why = f" ({self.reason})" if self.reason else f": {self.text}" if self.text and self.kind == "branch" else ""
        return f"{where}{self.what}{why}"


@dataclass
class LayerResult:
    """A tensor's error and allowance, as shares of its scale, in the case where it came closest to failing."""

    name: str
    precision: str
    error: float
    allowance: float


@dataclass
class Rearrangement:
    """A tensor that holds the port's elements in other places. Flat element i is the port's element `origins[i]`."""

    tensor: str
    shape: tuple[int, ...]
    origins: Sequence[int] = field(repr=False)


@dataclass
class Forecast:
    """Both sides' forecasts of one series beside the data, a value for each of `times`. NaN marks a gap."""

    title: str
    times: Sequence[str]
    actual: Sequence[float]
    reference: Sequence[float]
    port: Sequence[float]


@dataclass(frozen=True)
class DeviationResult:
    """The test of one declared deviation."""

    name: str
    reason: str
    confirmed: bool = False
    evidence: str = ""  # a case that differs without the patch
    agreed: int = 0  # cases outside its condition that agree without the patch
    rearrangement: Rearrangement | None = None  # if the first tensor to differ only has its elements moved


class Renderer(Protocol):
    """Turns a report into text, a page or a file."""

    def text(self, report: "Report") -> str: ...

    def html(self, report: "Report") -> str: ...

    def save(self, report: "Report", path: str | PathLike[str], name: str) -> None: ...


@dataclass(frozen=True, repr=False)
class Report:
    """What a comparison found. A case is one set of weights and inputs, in one mode."""

    renderer: ClassVar[Renderer]  # set when the package is imported

    faults: list[Fault] = field(default_factory=list)
    unchecked: list[str] = field(default_factory=list)  # why parity could not be established
    notes: list[str] = field(default_factory=list)
    not_compared: dict[str, str] = field(default_factory=dict)  # module path -> reason
    idle_weights: list[str] = field(default_factory=list)  # they never affected the output, so nothing checked them
    unreached: list[Unreached] = field(default_factory=list)  # branches, inputs and weights that no case exercised
    judged: int = 0
    set_aside: Counter[str] = field(default_factory=Counter)  # cases not judged in full, by reason
    excused: Counter[str] = field(default_factory=Counter)  # the name of each excuse -> the cases that needed it
    raises: str | None = None  # of a `Raises` that holds: what the reference raised. No port was compared.
    worst: dict[str, float] = field(default_factory=dict)  # precision -> largest output error, as a share of its scale
    layers: list[LayerResult] = field(default_factory=list)
    deviations: list[DeviationResult] = field(default_factory=list)
    config: Any = None  # of a `Port`: the smallest that fails
    command: str | None = None  # repeats the failure
    replay: str | None = None  # repeats it from a recording, without the reference
    forecasts: list[Forecast] = field(default_factory=list, repr=False)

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

    def __repr__(self) -> str:
        return self.renderer.text(self)

    def save(self, path: str | PathLike[str], name: str = "comparison") -> None:
        """Writes the report as a page (.html), as data (.json), as a summary (.md) or as text (.txt)."""
        self.renderer.save(self, path, name)

    def _repr_html_(self) -> str:
        return self.renderer.html(self)
