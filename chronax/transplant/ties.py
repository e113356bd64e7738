"""Weights that one side holds once and the other more than once."""

from collections import defaultdict
from collections.abc import Iterator

import numpy as np

from chronax.transplant.formulas import Formula, Piece
from chronax.transplant.matching import Matching
from chronax.transplant.names import split
from chronax.transplant.nodes import Path
from chronax.transplant.problems import Problem


def problems(matching: Matching) -> Iterator[Problem]:
    """Ties that the reference's values contradict, and ties that only the port has."""
    source = matching.source
    for key, stored in source.canonical.items():
        if key != stored and key in source.arrays and not same_bits(source.arrays[key], source.arrays[stored]):
            yield Problem(split(key)[0], f"{key} is said to be tied to {stored}, but their values differ.")
    for (first, formula), *others in matching.fills.values():
        for place, other in others:
            shared = f"The port's {first.name} and {place.name} are one variable, but"
            if other.keys != formula.keys:
                keys = f"{' with '.join(formula.keys)} and {' with '.join(other.keys)}"
                yield Problem(split(other.keys[0])[0], f"{shared} the reference's {keys} are not tied.")
            elif not _same_layout(matching, formula, other):
                yield Problem(split(place.scope)[0], f"{shared} they hold {other.keys[0]} in different layouts.")


def untied(matching: Matching) -> tuple[tuple[str, tuple[Path, ...]], ...]:
    """Source tensors of which some element is copied to more than one place, with the variables that hold it."""
    readers: dict[str, list[tuple[Path, Formula]]] = defaultdict(list)
    for (path, _), fills in matching.fills.items():
        for key in dict.fromkeys(fills[0][1].keys):
            readers[key].append((path, fills[0][1]))
    return tuple(
        (key, tuple(dict.fromkeys(path for path, _ in held)))
        for key, held in readers.items()
        if len(held) > 1 and np.any(reads(matching, key, [formula for _, formula in held]) > 1)
    )


def reads(matching: Matching, key: str, formulas: list[Formula]) -> np.ndarray:
    """How many of `formulas` read each element of the tensor `key`."""
    count = np.zeros((), np.int32)
    for formula in formulas:
        pieces = [Piece(key, count, None)]
        if formula.partial:
            pieces = list(formula.backward(np.ones(formula.shape, np.float32), None, matching.source.arrays))
        count = count + sum(1 if piece.where is None else piece.where for piece in pieces if piece.key == key)
    return count


def same_bits(first: np.ndarray, second: np.ndarray) -> bool:
    """Whether two arrays are the same, NaNs included."""
    if (first.shape, first.dtype) != (second.shape, second.dtype):
        return False
    return first is second or first.tobytes() == second.tobytes()


def _same_layout(matching: Matching, first: Formula, second: Formula) -> bool:
    shapes = {key: matching.source.tensors[key].shape for key in first.keys}
    counted = {
        key: 1 + np.arange(np.prod(shape, dtype=int), dtype=float).reshape(shape) for key, shape in shapes.items()
    }
    return np.array_equal(first.forward(counted), second.forward(counted))
