"""What the judge needs of a port. It is an NNX module, or a second torch module that is being certified."""

from dataclasses import dataclass, field
from typing import Protocol

from parity.report import Fault
from parity.runs import Case, Draw, Precision, Run, Script


@dataclass
class Survey:
    """What a port returns and draws for inputs of some shape, whatever their values."""

    outputs: dict[str, tuple[int, ...]]
    draws: list[Draw]
    faults: list[Fault] = field(default_factory=list)
    casts: list[str] = field(default_factory=list)  # the places where a float64 run works in less
    stays_narrow: bool = False  # whether widening those places left any rounding
    untraceable: str | None = None  # why the port runs eagerly, where its draws cannot be seen


class PortSide(Protocol):
    """Tensors are named as the reference names them."""

    def survey(self, case: Case, precision: Precision) -> Survey: ...

    def run(self, case: Case, precision: Precision, script: Script) -> Run: ...


class PortError(Exception):
    """The port raised, in the module at `path`."""

    def __init__(self, path: str, message: str) -> None:
        super().__init__(message)
        self.path = path
