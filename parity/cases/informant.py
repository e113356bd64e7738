"""What the makers of cases may ask a live reference. It is the reference that says which inputs are valid."""

from collections.abc import Mapping, Sequence
from typing import Any, Protocol

import numpy as np

from parity.core.case import Case
from parity.core.errors import Refused
from parity.core.runs import Kind, Run
from parity.core.tolerance import distance, scale_of


class Informant(Protocol):
    """Both methods raise `Refused` if the reference does not take the case."""

    def glance(self, case: Case, variates: Sequence[Any] = ()) -> Run:
        """A single run, with no gradients, that is watched for coverage."""

    def users(self, case: Case) -> Mapping[str, Sequence[Any]]:
        """For each input array, the torch modules that take it unchanged as their first argument."""


def accepted(reference: Informant, case: Case) -> Run | None:
    """The run, unless the reference raises or returns NaN. A NaN that a wholly masked row may explain is allowed."""
    try:
        run = reference.glance(case)
    except Refused:
        return None
    has_nan = any(np.isnan(output).any() for output in run.of(Kind.OUTPUT).values())
    return None if has_nan and not run.has_masked_rows else run


def change(before: Run, after: Run) -> float:
    """How far the outputs and the state are apart, as a share of their scale."""
    first, second = (run.of(Kind.OUTPUT) | run.of(Kind.STATE) for run in (before, after))
    if first.keys() != second.keys():
        return np.inf
    return max((distance(x, second[slot]) / (scale_of(x) or 1) for slot, x in first.items()), default=0)
