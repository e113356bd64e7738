"""Sets each tensor of the port's beside its counterpart in the reference."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import TypeVar

import numpy as np

from parity.baseline import Baseline
from parity.layouts import Layout, layouts
from parity.runs import Kind, Precision, Run, Slot
from parity.tolerance import Difference, distance

K = TypeVar("K")


def pair_outputs(reference: Sequence[str], port: Sequence[str]) -> dict[str, str] | None:
    """The reference's name for each output of the port's: the same name, or else the one in the same position."""
    if set(reference) == set(port):
        return {name: name for name in port}
    both_keyed = all(any("['" in name for name in names) for names in (reference, port))
    return dict(zip(port, reference, strict=True)) if len(reference) == len(port) and not both_keyed else None


def best_fit(
    candidates: Mapping[K, np.ndarray], actual: np.ndarray, enough: Callable[[K], float]
) -> tuple[K, Layout] | None:
    """The candidate and the layout of `actual` that agree best. The first within `enough` of each other will do."""
    fits = [(key, layout) for key, value in candidates.items() for layout in layouts(actual.shape, value.shape)]
    if len(fits) < 2:
        return fits[0] if fits else None
    for key, layout in fits:
        if distance(candidates[key], layout.apply(actual)) <= enough(key):
            return key, layout
    with np.errstate(all="ignore"):
        gaps = [np.nan_to_num(np.abs(candidates[key] - layout.apply(actual))).mean() for key, layout in fits]
    # Where a fault leaves none of them near, the nearest is so by chance, and the plainest is the better guess.
    return fits[int(np.argmin(gaps))] if min(gaps) < gaps[0] / 2 else fits[0]


def differences(baseline: Baseline, run: Run, outputs: Mapping[str, str], precision: Precision) -> list[Difference]:
    """All that both sides computed, in the reference's order, with the allowances of `precision`."""
    exact, tolerance = baseline.exact.tensors, baseline.tolerance
    actuals = dict(_layers(baseline, run, precision))
    for slot, value in run.tensors.items():
        if slot.kind is not Kind.LAYER:
            actuals[slot._replace(name=outputs.get(slot.name, "?")) if slot.kind is Kind.OUTPUT else slot] = value
    return [
        Difference(
            slot,
            distance(expected, actuals[slot]),
            tolerance.allowance(slot, precision),
            tolerance.scales[slot],
            expected,
            actuals[slot],
        )
        for slot, expected in exact.items()
        if slot in actuals and tolerance.covers(slot, precision)
    ]


def _layers(baseline: Baseline, run: Run, precision: Precision) -> Iterator[tuple[Slot, np.ndarray]]:
    """A layer may hold its channels on another axis, and return more or less than the reference's, in any order."""
    expected: dict[tuple[str, int], dict[Slot, np.ndarray]] = defaultdict(dict)
    for slot, value in baseline.exact.of(Kind.LAYER).items():
        expected[slot.name, slot.call][slot] = value
    for slot, actual in run.of(Kind.LAYER).items():
        candidates = expected[slot.name, slot.call]
        if run.calls[slot.name] != baseline.exact.calls[slot.name] or not candidates:
            continue
        if fit := best_fit(candidates, actual, lambda key: baseline.tolerance.allowance(key, precision)):
            del candidates[fit[0]]
            yield fit[0], fit[1].apply(actual)
        elif len(candidates) == 1 and slot in candidates:
            yield slot, actual
