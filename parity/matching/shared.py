"""Pairs the two sides' constants at float32 rounding, so that both can be given the same one.

A table such as RoPE's frequencies is built in float32 on one side, and exactly or in another order on the other. That
rounding would fail the float64 check, or, if it were allowed for, hide a small fault elsewhere.
"""

import hashlib
import math
from collections.abc import Collection, Iterator, Sequence

import ml_dtypes
import numpy as np

from parity.core.flows import Flow, Value
from parity.core.layouts import layouts
from parity.core.numerics import Precision
from parity.matching.constants import rounding_of

_MOST_LAYOUTS = 24
_FEW = 64  # up to this many elements, a constant may be written as separate numbers in the port
_TIE = 16 * Precision.FLOAT64.epsilon
_EPSILON = Precision.FLOAT32.epsilon


def digest(array: np.ndarray) -> bytes:
    """The same for a constant in any shape, in float32 and in float64."""
    with np.errstate(over="ignore"):
        return hashlib.blake2b(np.ascontiguousarray(array, np.float32).tobytes(), digest_size=16).digest()


def pair_constants(
    reference: Flow, port: Flow, *, half: bool = False
) -> Iterator[tuple[Value, np.ndarray, set[Value]]]:
    """Each constant of the reference's, what the port has for it, and the port's values that this is made of.

    One of the two must be rounded, or else have elements at a tie. With `half`, it may be rounded to a half-precision
    type.
    """
    ours = list(
        {
            (v.array.shape, v.array.tobytes(), v.rounded): v for v in port.constants()[::-1] if v.array is not None
        }.values()
    )
    for theirs in reference.constants():
        assert theirs.array is not None
        candidates = [value for value in ours if _may_pair(theirs, value)]
        with np.errstate(all="ignore"):  # a constant may be infinite, or the largest of its type
            found = (
                _whole(theirs.array, candidates, half)
                or _by_element(theirs, candidates, half)
                or _at_ties(theirs.array, ours)
            )
        if found:
            yield theirs, *found


def unshared(flow: Flow, shared: Collection[Value]) -> list[str]:
    """The rounded constants that reach the data by a way on which no value is `shared`."""
    left, found = dict[Value, frozenset[str]](), dict[str, None]()
    digests = {digest(value.array) for value in shared if value.array is not None}

    def rounded(value: Value) -> frozenset[str]:
        is_shared = value.rounded and value.array is not None and digest(value.array) in digests
        return frozenset() if is_shared else left.get(value, value.rounded)

    for operation in flow.operations:
        inherited = frozenset[str]().union(*(operand.rounded for operand in operation.operands))
        open_ones = frozenset[str]().union(*map(rounded, operation.operands))
        for result in operation.results:
            found |= dict.fromkeys(sorted(open_ones) if result.role else ())
            left[result] = open_ones | result.rounded - inherited if not result.role else frozenset()
    return list(found)


def _may_pair(theirs: Value, ours: Value) -> bool:
    """One must be rounded, and the other be something that rounding changes. 1 is no twin of 1 less an epsilon."""

    def is_exact(value: Value) -> bool:
        return not value.rounded and Precision.FLOAT32.rounded(value.elements) is value.elements

    return bool(theirs.rounded or ours.rounded) and not (is_exact(theirs) or is_exact(ours))


def _whole(theirs: np.ndarray, ours: Sequence[Value], half: bool) -> tuple[np.ndarray, set[Value]] | None:
    forms = ((form, value) for value in ours if value.array is not None for form in _forms(value.array, theirs))
    near = [(form, {value}) for form, value in forms if _is_near(theirs, form, half).all()]
    return min(near, key=lambda pair: (not any(v.rounded for v in pair[1]), _gap(theirs, pair[0])), default=None)


def _forms(ours: np.ndarray, theirs: np.ndarray) -> Iterator[np.ndarray]:
    """`ours` in the shape of `theirs`: in some layout, or with its last axis doubled, as RoPE's tables are."""
    if ours.size == theirs.size:
        yield from (layout.apply(ours) for layout in layouts(ours.shape, theirs.shape)[:_MOST_LAYOUTS])
    elif 2 * ours.size == theirs.size and ours.ndim:
        yield np.concatenate([ours, ours], -1).reshape(theirs.shape)
        yield np.repeat(ours, 2, -1).reshape(theirs.shape)
    elif 2 * theirs.size == ours.size and ours.ndim and not ours.shape[-1] % 2:
        yield from (part.reshape(theirs.shape) for part in (ours[..., : ours.shape[-1] // 2], ours[..., ::2]))


def _by_element(theirs: Value, ours: Sequence[Value], half: bool) -> tuple[np.ndarray, set[Value]] | None:
    small = [value for value in ours if value.size <= _FEW and value.array is not None]
    if not (theirs.rounded and small and theirs.array is not None and theirs.size <= _FEW):
        return None
    pool = np.nan_to_num(np.concatenate([np.ravel(value.elements) for value in small]))
    owners = [value for value in small for _ in range(value.size)]
    flat = theirs.array.ravel()
    nearest = np.abs(np.nan_to_num(flat)[:, None] - pool).argmin(1)
    is_near = np.abs(pool[nearest] - flat) <= 2 * _coarsest(flat, pool[nearest], half) * np.abs(flat)
    if not (is_near | (flat * 1024 == (flat * 1024).round())).all():  # one such as 0.5 is exact as it is
        return None
    return np.where(is_near, pool[nearest], flat).reshape(theirs.array.shape), {owners[n] for n in nearest[is_near]}


def _at_ties(theirs: np.ndarray, ours: Sequence[Value]) -> tuple[np.ndarray, set[Value]] | None:
    """Two elements may lie a rounding apart on either side of a whole number, and be cut down to different ones."""
    is_whole = np.abs(2 * theirs - (2 * theirs).round()) <= _TIE * np.abs(theirs)
    for other in (
        value.elements.reshape(theirs.shape) for value in ours if value.size == theirs.size and is_whole.any()
    ):
        is_tied = is_whole & (np.abs(theirs - other) <= _TIE * np.abs(theirs))
        if (is_tied & (theirs != other)).any():
            return np.where(is_tied, other, theirs), set()
    return None


def _is_near(theirs: np.ndarray, ours: np.ndarray, half: bool) -> np.ndarray:
    """An element of a table carries the rounding of its index. That of a power carries its exponent's."""
    size = np.nan_to_num(np.abs(theirs), posinf=0)
    is_table = np.count_nonzero(np.array(theirs.shape) > 1) > 1
    limit = rounding_of(np.indices(theirs.shape, sparse=True) if is_table else (), size.max())
    limit = np.maximum(limit, 4 * _EPSILON * size * (2 + np.abs(np.log(size + 1e-300))))
    return (theirs == ours) | (np.abs(theirs - ours) <= limit + _coarsest(theirs, ours, half) * size)


def _coarsest(theirs: np.ndarray, ours: np.ndarray, half: bool) -> float:
    """The epsilon of the narrowest type that holds either."""
    fitting = (
        float(ml_dtypes.finfo(kind).eps)
        for kind in ((ml_dtypes.bfloat16, np.float16) if half else ())
        if any(np.array_equal(x.astype(kind), x) and (np.frexp(x)[0] * 16 % 1).any() for x in (theirs, ours))
    )
    return next(fitting, _EPSILON)


def _gap(theirs: np.ndarray, ours: np.ndarray) -> float:
    return float(np.nan_to_num(np.abs(theirs - ours), posinf=math.inf).max())
