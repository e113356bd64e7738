"""Sets each tensor of the port's beside its counterpart in the reference."""

import dataclasses
from collections import defaultdict
from collections.abc import Hashable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from parity.core.correspondence import Correspondence, Fit
from parity.core.layouts import layouts
from parity.core.numerics import Precision, is_inexact
from parity.core.reference import Expected
from parity.core.runs import COTANGENT_OF, Kind, Run, Slot
from parity.core.tolerance import Difference, allowance, distance, scale_of
from parity.matching.twins import Twins

# A fit is ruled out only if it is off by this many allowances, so that no rounding can rule out the true one.
_RULED_OUT = 1000
_SAME_CALL = 1e-5  # how near two fingerprints must be, in either precision, to propose a pair of calls
_OF_CALLS = {Kind.LAYER, Kind.LAYER_INPUT, Kind.LAYER_ARGUMENT, *COTANGENT_OF.values()}


class Aligned(NamedTuple):
    """All that both sides computed, in the reference's order, and the fits of layers that this case leaves open."""

    differences: list[Difference]
    fits: dict[Hashable, tuple[Fit, ...]]
    orders: dict[Hashable, tuple[int, ...]]


def align(
    expected: Expected, run: Run, outputs: Mapping[str, str], correspondence: Correspondence, standard: Precision
) -> Aligned:
    """`outputs` gives the reference's name for each output of the port's. Allowances are those of `standard`."""
    tolerance, before = expected.tolerance, expected.case.weights
    orders = call_orders(expected, run, correspondence.values.orders)
    actuals, fits = _layers(expected, renumbered(run, orders), correspondence.values.fits, standard)
    held = correspondence.weights.held
    actuals |= {slot: before[slot.name] for slot in expected.exact.of(Kind.STATE) if slot.name in held}
    for slot, value in run.results().items():
        actuals[slot._replace(name=outputs.get(slot.name, "?")) if slot.kind is Kind.OUTPUT else slot] = value
    for slot in actuals.keys() & expected.exact.of(Kind.GRADIENT).keys():
        if (along := correspondence.weights.direction(slot.name)) is not None:  # the rest of it cannot be had
            wanted = expected.exact.tensors[slot]
            actuals[slot] = actuals[slot] + wanted - along * np.vdot(along, wanted)
    for slot in actuals.keys() & {*expected.unjudged.undefined, *expected.unjudged.ignored}:
        wanted = expected.exact.tensors[slot]
        actuals[slot] = expected.unjudged.covered(slot, wanted, actuals[slot], finite=slot.kind is not Kind.LAYER)
    found = [
        Difference(s, distance(x, actuals[s]), tolerance.allowance(s, standard), tolerance.scales[s], x, actuals[s])
        for s, x in expected.exact.tensors.items()
        if s in actuals and tolerance.covers(s, standard)
    ]
    for slot, actual in run.of(Kind.STATE).items():
        if slot not in expected.exact.tensors and is_inexact(before.get(slot.name)):  # only the port changes it
            kept, scale = before[slot.name], scale_of(before[slot.name])
            found.append(Difference(slot, distance(kept, actual), allowance(0, scale, standard), scale, kept, actual))
    return Aligned(found, fits, orders)


def call_orders(expected: Expected, run: Run, known: Mapping[Hashable, Any]) -> dict[Hashable, tuple[int, ...]]:
    """For each layer that is called several times, the reference's number for each of the port's calls.

    A call pairs with the one whose output is its twin. Those with no twin take the calls that are left, in order.
    """
    orders: dict[Hashable, tuple[int, ...]] = {}
    for path, calls in run.calls.items():
        if (
            calls > 1
            and expected.exact.calls[path] == calls
            and not orders.setdefault((path, calls), known.get((path, calls), ()))
        ):
            theirs, ours = (
                [(s.call, x) for s, x in r.of(Kind.LAYER).items() if s.name == path] for r in (expected.exact, run)
            )
            twins, order = Twins(theirs, _SAME_CALL), dict[int, int]()
            for call, options in ((call, twins.of(x)) for call, x in ours):
                if len(set(options)) == 1 and call not in order and options[0] not in order.values():
                    order[call] = options[0]
            left = (call for call in range(calls) if call not in order.values())
            orders[path, calls] = tuple(order[call] if call in order else next(left) for call in range(calls))
    return orders


def renumbered(run: Run, orders: Mapping[Hashable, Any]) -> Run:
    """`run` with the reference's numbers for the calls of its layers."""

    def moved(slot: Slot) -> Slot:
        order = orders.get((slot.name, run.calls[slot.name])) if slot.kind in _OF_CALLS else None
        return slot._replace(call=order[slot.call]) if order else slot

    return dataclasses.replace(run, tensors={moved(slot): x for slot, x in run.tensors.items()}) if orders else run


def possible_fits(candidates: Mapping[int | str, np.ndarray], actual: np.ndarray) -> list[Fit]:
    """Every way in which `actual` could be one of `candidates`, by their sizes. The plainest comes first."""
    return [Fit(leaf, layout) for leaf, value in candidates.items() for layout in layouts(actual.shape, value.shape)]


def nearest_fit(fits: Sequence[Fit], candidates: Mapping[int | str, np.ndarray], actual: np.ndarray) -> Fit:
    """The fit that agrees best. Where a fault leaves none near, the nearest is so by chance, and the plainest wins."""
    if len(fits) == 1:
        return fits[0]
    with np.errstate(all="ignore"):
        gaps = [
            np.nan_to_num(np.abs(candidates[leaf] - layout.apply(actual))).sum() / max(actual.size, 1)
            for leaf, layout in fits
        ]
    return fits[int(np.argmin(gaps))] if min(gaps) < gaps[0] / 2 else fits[0]


def _layers(
    expected: Expected, run: Run, known: Mapping[Hashable, tuple[Fit, ...]], standard: Precision
) -> tuple[dict[Slot, np.ndarray], dict[Hashable, tuple[Fit, ...]]]:
    """A layer may hold its channels on another axis, and return more or less than the reference's, in any order."""
    untaken: dict[tuple[str, int], dict[int | str, np.ndarray]] = defaultdict(dict)
    for slot, value in expected.exact.of(Kind.LAYER).items():
        untaken[slot.name, slot.call][slot.leaf] = value
    shapes = {call: tuple(value.shape for value in leaves.values()) for call, leaves in untaken.items()}
    actuals, left_open = {}, dict[Hashable, tuple[Fit, ...]]()
    for slot, actual in run.of(Kind.LAYER).items():
        candidates = untaken[slot.name, slot.call]
        if run.calls[slot.name] != expected.exact.calls[slot.name] or not candidates:
            continue
        key = slot, actual.shape, shapes[slot.name, slot.call]
        every = known.get(key) or possible_fits(candidates, actual)
        if not (fits := [fit for fit in every if fit.leaf in candidates]):
            if list(candidates) == [slot.leaf]:
                actuals[slot] = actual
            continue
        best = fits[0]
        if len(fits) > 1:
            limits = {leaf: expected.tolerance.uncapped(slot._replace(leaf=leaf), standard) for leaf in candidates}
            excess = {fit: _gap(expected, slot._replace(leaf=fit.leaf), fit, actual) / limits[fit.leaf] for fit in fits}
            best = next((fit for fit in fits if excess[fit] <= 1), None) or nearest_fit(fits, candidates, actual)
            if excess[best] <= 1 and len(candidates) == len(shapes[slot.name, slot.call]):
                left_open[key] = tuple(fit for fit in fits if excess[fit] <= _RULED_OUT)
        actuals[slot._replace(leaf=best.leaf)] = best.layout.apply(actual)
        del candidates[best.leaf]
    return actuals, left_open


def _gap(expected: Expected, slot: Slot, fit: Fit, actual: np.ndarray) -> float:
    wanted = expected.exact.tensors[slot]
    return distance(wanted, expected.unjudged.covered(slot, wanted, fit.layout.apply(actual)))
