"""Pairs numbers that the two sides write with more or fewer digits, such as 0.7978845608 and sqrt(2 / pi)."""

import math
from collections.abc import Collection, Sequence

import numpy as np

from parity.core.numerics import Precision

# With fewer digits a number is meant as it is written, as 0.044715 is.
_FEWEST_DIGITS = 7
# Both frameworks' own activations and densities use these, without passing them to any operation that we see.
_BUILT_IN = (math.sqrt(2), math.sqrt(2 / math.pi), math.sqrt(2 * math.pi), math.pi, math.log(2), math.log(2 * math.pi))
_SELU = (1.6732632423543772, 1.0507009873554805)
_KNOWN = {factor * c**power for c in (*_BUILT_IN, *_SELU) for power in (1, -1) for factor in (1, -1, 0.5, -0.5, 2)}
_USUAL = (math.sqrt(0.5), math.sqrt(2 / math.pi), math.sqrt(2), 0.044715, 1.702, *_SELU)  # in activations


def longer_forms(reference: Collection[float], port: Collection[float]) -> dict[float, float]:
    """For each long number that only one side has, the longer one that float32 cannot tell from it, if there is one."""
    found = {}
    for own, other in ((reference, port), (port, reference)):
        for short in (number for number in own if number not in other and _digits(number) >= _FEWEST_DIGITS):
            near = [x for x in (*sorted(other), *sorted(_KNOWN)) if 0 < abs(x - short) <= _rounding(short)]
            if longer := [x for x in near if _digits(x) > _digits(short)]:
                found[short] = longer[0]
    return found


def unrounded(constants: Sequence[np.ndarray], reference: Collection[float]) -> dict[float, float]:
    """For each single number among the port's rounded `constants`, the number that it is the rounding of, if known."""
    found = {}
    for constant in (each for each in constants if each.size == 1 and float(each.item()) not in reference):
        rounded, kind = float(constant.item()), constant.dtype if constant.itemsize < 4 else np.dtype(np.float32)
        inverses = (1 / number for number in sorted(reference) if number)
        decimals = (float(f"{rounded:.{digits}g}") for digits in range(1, 2 * kind.itemsize - 1))
        roots = (float(n) ** power for power in (0.5, -0.5) for n in [round(abs(rounded) ** (1 / power))] if n)
        with np.errstate(over="ignore"):
            candidates = (*sorted(reference), *inverses, *_USUAL, *decimals, *roots)
            if (exact := next((x for x in candidates if float(kind.type(x)) == rounded), rounded)) != rounded:
                found[rounded] = exact
    return found


def _rounding(number: float) -> float:
    return Precision.FLOAT32.epsilon * abs(number) if _digits(number) < 15 else 0


def _digits(number: float) -> int:
    """How many significant digits it takes to write `number`. A float32 number counts as written in float32."""
    if not math.isfinite(number) or number == round(number):
        return 0
    narrow = Precision.FLOAT32.value[0](number) if abs(number) < 1e38 else 0
    written = str(narrow if float(narrow) == number else number)
    return len(written.partition("e")[0].replace(".", "").strip("-0"))
