"""A reference and a port, with all that the judge needs to set them side by side."""

from collections.abc import Sequence
from dataclasses import dataclass

from parity.cases.drawing import CaseSource
from parity.core.backend import Backend
from parity.core.correspondence import Correspondence
from parity.core.numerics import Half, Precision
from parity.core.reference import Reference


@dataclass(frozen=True)
class Strictness:
    """Which excuses are open.

    Attributes:
        declared: True for a suite's declaration. Every paired layer must then agree, gradients must exist, the result
            under jit must be finite, and the check ends at its first fault.
        allows_float32: Whether a side that rounds to float32 by itself may be judged in float32.
    """

    declared: bool = False
    allows_float32: bool = True


@dataclass(frozen=True)
class Sides:
    """`cases` draws further cases for the reference, if it can answer them. `hints` are shown only with a fault."""

    reference: Reference
    port: Backend
    correspondence: Correspondence
    strictness: Strictness
    cases: CaseSource | None = None
    hints: Sequence[str] = ()
    half: Half | None = None  # how the reference really runs, if the port is judged in half precision
    storage: Precision | None = None  # a half-precision type in which either side holds weights

    @property
    def is_unnamed(self) -> bool:
        """Whether no layer of the reference's has a namesake in the port, so that only values show what corresponds."""
        has_layers = bool(self.reference.description.layers) or self.correspondence.weights.is_users
        return has_layers and not self.correspondence.values.layers

    @property
    def ends_at_first_fault(self) -> bool:
        """Without names, a second case could not tell the fault that is known from a new one."""
        return self.strictness.declared or self.is_unnamed
