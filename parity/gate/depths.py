"""Which compilations a config gets. Each mode and precision is one, and gradients make it three times as dear."""

from collections.abc import Mapping
from typing import NamedTuple

from parity.runs import Precision


class Checks(NamedTuple):
    """The precisions in which one mode's values, and its gradients, are judged."""

    values: tuple[Precision, ...]
    gradients: tuple[Precision, ...]


Depth = Mapping[str, Checks]

_BOTH, _EXACT = tuple(Precision), (Precision.FLOAT64,)
THOROUGH: Depth = {"eval": Checks(_BOTH, _BOTH), "train": Checks(_BOTH, _BOTH)}
# Train mode runs nearly all the code of eval mode.
LIGHT: Depth = {"eval": Checks(_EXACT, ()), "train": Checks(_BOTH, _EXACT)}
AS_USED: Depth = {"eval": Checks(_BOTH, ()), "train": Checks(_BOTH, _BOTH)}
