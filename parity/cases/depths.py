"""What is checked at a config. Each mode and precision costs a compilation, and three times as much with gradients."""

from collections.abc import Mapping
from typing import NamedTuple

from parity.core.numerics import FLOAT32, FLOAT64, Numerics


class Check(NamedTuple):
    """One run of the port on a case."""

    numerics: Numerics
    gradients: bool = True


FULL = (Check(FLOAT64), Check(FLOAT32))
EXACT_VALUES = (Check(FLOAT64, gradients=False),)

Depth = Mapping[str, tuple[Check, ...]]  # the checks in each mode

THOROUGH: Depth = {"eval": FULL, "train": FULL}
# Train mode runs nearly all the code of eval mode.
LIGHT: Depth = {"eval": EXACT_VALUES, "train": (Check(FLOAT64), Check(FLOAT32, gradients=False))}
AS_USED: Depth = {"eval": (*EXACT_VALUES, Check(FLOAT32, gradients=False)), "train": FULL}
