"""How far a port may be from the reference. Nobody picks a tolerance: it comes from the reference's own rounding."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field

import numpy as np

from parity.core.numerics import Precision, is_inexact
from parity.core.runs import Kind, Slot

# A port's error may be this many times the reference's own, in each precision.
MULTIPLE = {Precision.FLOAT32: 16, Precision.FLOAT64: 512}
# A gradient that is truly zero comes out as the rounding of the terms that cancel in it. It is allowed this many
# epsilons of the largest gradient. So is a state of its value before the call, which an update may cancel.
CANCELLATION = 8
# The float32 error, as a share of a tensor's scale, up to which a case is well-conditioned. It sets the ceiling of
# every allowance, which in float64 is just under 1e-11.
WELL_CONDITIONED = 1e-5
# How many times as far as the farthest jittered run a port may be, where the reference is smooth and where it jumps.
SMOOTH_REACH, JUMP_REACH = 2, 8
# In half precision, a port's root-mean-square error may be this many times the reference's own. A tensor is not judged
# if the reference's own is more than this share of the tensor's root mean square.
HALF_MULTIPLE, HALF_CEILING = 4, 0.2


@dataclass(frozen=True)
class Difference:
    """One tensor of the reference beside the port's. `error` is infinite if shapes or non-finite values differ."""

    slot: Slot
    error: float
    allowance: float
    scale: float
    expected: np.ndarray = field(repr=False)
    actual: np.ndarray = field(repr=False)
    typical: bool = False  # whether `error` is the root mean square of the gaps, and not the largest

    @property
    def ok(self) -> bool:
        return self.error <= self.allowance

    @property
    def misshapen(self) -> bool:
        return self.expected.shape != self.actual.shape

    def __str__(self) -> str:
        if self.misshapen:
            return f"shape {list(self.actual.shape)} in the port and {list(self.expected.shape)} in the reference"
        gaps = element_gaps(self.expected, self.actual)
        index = np.unravel_index(gaps.argmax(), gaps.shape)
        if not np.isfinite(self.error):
            place = [int(i) for i in index]
            return f"element {place} is {self.actual[index]} in the port and {self.expected[index]} in the reference"
        if self.typical:
            return (
                f"{self.slot}: root-mean-square error {self.error:.2g}, allowance {self.allowance:.2g}; the worst "
                f"element is off by {gaps.max():.2g}, on a scale of {self.scale:.2g}"
            )
        return (
            f"worst element {[int(i) for i in index]}: port {self.actual[index].item():.17g}, "
            f"reference {self.expected[index].item():.17g}; error {self.error:.2g}, allowance {self.allowance:.2g}"
        )


def scale_of(array: np.ndarray) -> float:
    """The largest finite magnitude."""
    size = np.abs(array if is_inexact(array) else array.astype(np.float64))
    largest = float(size.max(initial=0))
    return largest if math.isfinite(largest) else float(size.max(initial=0, where=np.isfinite(size)))


def distance(expected: np.ndarray, actual: np.ndarray) -> float:
    """The largest gap between two elements. Shapes must be equal, and NaN or infinity matches only itself."""
    if expected.shape != actual.shape:
        return np.inf
    largest = float(_gaps(expected, actual).max(initial=0))
    return float(element_gaps(expected, actual).max()) if math.isnan(largest) else largest


def root_mean_square(array: np.ndarray) -> float:
    """Of the finite elements."""
    sizes = np.abs(array if is_inexact(array) else array.astype(np.float64)).astype(np.float64)
    return float(np.sqrt(np.mean(np.square(np.nan_to_num(sizes, posinf=0))))) if sizes.size else 0.0


def typical_gap(expected: np.ndarray, actual: np.ndarray) -> float:
    """The root mean square of the gaps. As for `distance`, it is infinite if shapes or non-finite values differ."""
    if expected.shape != actual.shape or not np.isfinite(gaps := element_gaps(expected, actual)).all():
        return np.inf
    return root_mean_square(gaps)


def element_gaps(expected: np.ndarray, actual: np.ndarray) -> np.ndarray:
    gaps = _gaps(expected, actual)
    undefined = np.isnan(gaps)
    if undefined.any():
        same = (expected == actual) | (np.isnan(expected) & np.isnan(actual))
        gaps = np.where(undefined, np.where(same, 0, np.inf), gaps)
    return gaps


@np.errstate(invalid="ignore", over="ignore")
def _gaps(expected: np.ndarray, actual: np.ndarray) -> np.ndarray:
    return np.asarray(np.abs((expected if is_inexact(expected) else expected.astype(np.float64)) - actual))


def allowance(own_error: float, scale: float, precision: Precision) -> float:
    """The allowance for a tensor on which the reference's float32 run is `own_error` from its float64 run."""
    noise = max(own_error, Precision.FLOAT32.epsilon * scale)
    underflow = precision.tiny / precision.epsilon  # XLA flushes denormal numbers to zero
    return max(MULTIPLE[precision] * noise * precision.epsilon / Precision.FLOAT32.epsilon, underflow)


class Tolerance:
    """The allowances for one case, from the reference's float64 tensors (`exact`) and its float32 ones (`rough`).

    `before` is the state dict with which the case starts.
    """

    def __init__(
        self,
        exact: Mapping[Slot, np.ndarray],
        rough: Mapping[Slot, np.ndarray],
        before: Mapping[str, np.ndarray] | None = None,
    ) -> None:
        self.scales = {slot: scale_of(value) for slot, value in exact.items()}
        self.largest_gradient = max((s for slot, s in self.scales.items() if slot.kind.is_gradient), default=0.0)
        errors = {slot: distance(value, rough[slot]) for slot, value in exact.items() if slot in rough}
        self.own_errors = {slot: error for slot, error in errors.items() if math.isfinite(error)}
        self._cancelled = {slot: self.largest_gradient for slot in exact if slot.kind.is_gradient}
        for slot in exact:
            if slot.kind is Kind.STATE and before and is_inexact(before.get(slot.name)):
                self._cancelled[slot] = scale_of(before[slot.name])

    def covers(self, slot: Slot, precision: Precision) -> bool:
        """Float32 cannot be judged where the reference itself overflows in it."""
        return precision is Precision.FLOAT64 or slot in self.own_errors

    def allowance(self, slot: Slot, precision: Precision) -> float:
        """What the port is allowed without further proof. It has a ceiling, however large the reference's error."""
        return min(self.uncapped(slot, precision), self.ceiling(slot, precision))

    def uncapped(self, slot: Slot, precision: Precision) -> float:
        """What the reference's own error would allow, once that is shown to be rounding."""
        own_error = self.own_errors.get(slot)
        return self._allowing(own_error, slot, precision) if own_error is not None else self.ceiling(slot, precision)

    def ceiling(self, slot: Slot, precision: Precision) -> float:
        return self._allowing(WELL_CONDITIONED * self.scales[slot], slot, precision)

    def _allowing(self, own_error: float, slot: Slot, precision: Precision) -> float:
        floor = CANCELLATION * precision.epsilon * self._cancelled.get(slot, 0.0)
        return max(allowance(own_error, self.scales[slot], precision), floor)
