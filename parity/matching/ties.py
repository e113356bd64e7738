"""Pairs the two sides' top-k selections.

A selection jumps at a tie, and torch and JAX break ties differently. So the port's selection is *offered* to the
reference, which takes it where the scores of the two are within a *margin* of rounding, and nowhere else.
"""

import dataclasses
from collections.abc import Sequence

import numpy as np

from parity.core.layouts import layouts
from parity.core.numerics import Precision
from parity.core.runs import Choice, Run, Script
from parity.core.tolerance import allowance, distance, scale_of


def margins(exact: Run, rough: Run, precision: Precision) -> list[float]:
    """For each selection, the gap between two scores that rounding can account for."""
    errors = [distance(a.scores, b.scores) for a, b in zip(exact.choices, rough.choices, strict=False)]
    return [
        allowance(error if np.isfinite(error) else 0.0, scale_of(choice.scores), precision)
        for choice, error in zip(exact.choices, errors, strict=False)
    ]


def offering(exact: Run, rough: Run, offers: Sequence[np.ndarray], precision: Precision) -> Script:
    """Repeats the run `exact`, but for the `offers` that are within rounding of its own selections."""
    return dataclasses.replace(exact.script(), offers=offers, margins=margins(exact, rough, precision))


class Offers:
    """Hands the port's `offers` to the reference's selections in turn. `taken` holds what those then select."""

    def __init__(self, offers: Sequence[np.ndarray], margins: Sequence[float]) -> None:
        self.taken: list[Choice] = []
        self._left, self._margins = list(offers), margins
        self._are_shared = len(offers) < len(margins)  # a port may select once where the reference asks twice

    def earlier(self, choice: Choice) -> Choice | None:
        """What was taken for the very same question."""
        alike = (c for c in self.taken if (c.indices.shape, c.ordered) == (choice.indices.shape, choice.ordered))
        return next((c for c in alike if np.array_equal(c.scores, choice.scores)), None)

    def take(self, choice: Choice) -> Choice:
        """`choice` with the first offer that is as good, which is then used up; or else as it is."""
        earlier = self.earlier(choice) if self._are_shared else None
        self.taken.append(earlier or self._offered(choice))
        return self.taken[-1]

    def _offered(self, choice: Choice) -> Choice:
        for number, offer in enumerate(self._left if len(self.taken) < len(self._margins) else ()):
            for indices in _readings(offer, choice):
                if _as_good(indices, choice, self._margins[len(self.taken)]):
                    del self._left[number]
                    return Choice(indices, choice.scores, choice.ordered)
        return choice


def disputed(choices: Sequence[Choice], offers: Sequence[np.ndarray], margins: Sequence[float]) -> bool:
    """Whether the reference would select otherwise, given the port's `offers`."""
    left = Offers(offers, margins)
    return any(not np.array_equal(left.take(choice).indices, choice.indices) for choice in choices)


def impositions(choices: Sequence[Choice], offers: Sequence[np.ndarray], margins: Sequence[float]) -> list[np.ndarray]:
    """What the port is to select in place of each offer: the reference's indices where they tie, and else -1."""
    imposed, left = [np.full(offer.shape, -1, np.int32) for offer in offers], dict(enumerate(offers))
    for choice, margin in zip(choices, margins, strict=False):
        fits = (
            (number, places)
            for number, offer in left.items()
            for places in _readings(np.arange(offer.size).reshape(offer.shape), choice)
            if offer.size and _as_good(offer.ravel()[places], choice, margin)
        )
        if fit := next(fits, None):
            own, new, places = left.pop(fit[0]), imposed[fit[0]], fit[1]
            if not np.array_equal(own.ravel()[places], choice.indices):
                new.ravel()[places] = choice.indices
                for row in np.ndindex(own.shape[:-1]):  # the rest of a whole sorting order
                    rest = new[row] < 0
                    new[row][rest] = np.resize(own[row][~np.isin(own[row], new[row])], rest.sum())
    return imposed


def either_end(choices: Sequence[Choice], offers: list[np.ndarray]) -> list[list[np.ndarray]]:
    """`offers`, and the same with each whole sorting order reversed, since a port may take the first k or the last."""
    counts = {choice.indices.shape[-1] for choice in choices}
    turned = [offer if offer.shape[-1] in counts else offer[..., ::-1] for offer in offers]
    return [offers] if all(a is b for a, b in zip(offers, turned, strict=True)) else [offers, turned]


def _readings(offer: np.ndarray, choice: Choice) -> list[np.ndarray]:
    """An offer is k indices a row, or a whole sorting order from either end, with its other axes in any order."""
    *rows, count = choice.indices.shape
    if not offer.size or offer.shape[-1] not in (count, choice.scores.shape[-1]):
        return []
    order = np.arange(offer.size // max(offer.shape[-1], 1)).reshape(offer.shape[:-1])
    flat = offer.reshape(order.size, offer.shape[-1])
    return [
        end[layout.apply(order)].reshape(choice.indices.shape).astype(np.int64)
        for layout in layouts(order.shape, tuple(rows))
        for end in (flat[:, :count], flat[:, ::-1][:, :count])
    ]


def _as_good(indices: np.ndarray, choice: Choice, margin: float) -> bool:
    if indices.max(initial=0) >= choice.scores.shape[-1] or (np.diff(np.sort(indices), axis=-1) == 0).any():
        return False
    offered, own = (np.take_along_axis(choice.scores, picked, -1) for picked in (indices, choice.indices))
    if not choice.ordered:
        offered, own = np.sort(offered), np.sort(own)
    return distance(own, offered) <= margin
