"""A reference and a port, with all that the judge needs to set them side by side."""

from collections.abc import Sequence
from dataclasses import dataclass

from parity.cases.drawing import CaseSource
from parity.core.backend import Backend
from parity.core.correspondence import Correspondence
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
