"""Works out which of the reference's tensors fill which of a port's variables, and what is wrong with that."""

from collections.abc import Collection, Mapping
from typing import Any

import numpy as np

import chronax.transplant
from chronax.transplant import Plan, TransplantError
from parity.core.arrays import snapshot
from parity.core.numerics import Precision, is_inexact, is_rounded
from parity.core.reference import Description
from parity.core.report import Fault
from parity.core.runs import is_statistic, owner_of
from parity.core.settings import Settings
from parity.core.tolerance import allowance, distance, scale_of
from parity.core.words import dotted
from parity.matching.transfer import Transfer

_MOST_HINTS = 4


def plan_weights(reference: Description, port: Any, settings: Settings) -> tuple[Plan, list[str]]:
    """The plan, and the undeclared tables that it leaves out. A table is transplanted only if the port stores it."""

    def plan(*also_ignored: str) -> Plan:
        return chronax.transplant.plan(
            reference.weights,
            port,
            types=reference.types,
            aliases=reference.aliases,
            rename=settings.rename,
            ignore=[*settings.ignore, *also_ignored],
        )

    try:
        return plan(), []
    except TransplantError as error:
        learnt = reference.learnt
        buffers = (
            key for key in error.unused if reference.aliases.get(key, key) not in learnt and not is_statistic(key)
        )
        tables = [key for key in buffers if key not in reference.exact and is_rounded(reference.weights[key])]
        if not (left_out := [*tables, *(key for key in reference.exact if key in reference.weights)]):
            raise
        return plan(*left_out), tables


def training_faults(reference: Description, plan: Transfer, trained: Collection[Any], is_nnx: bool) -> list[Fault]:
    """Differences that no single call shows, and that training would. The port's `trained` variables get gradients."""
    kind = "an nnx.Param" if is_nnx else "among the port's parameters"
    untrained = [
        Fault(owner_of(key), f"{key} is trained in the reference, but {dotted(path)} is not {kind}")
        for path, keys in plan.sources.items()
        for key in keys[:1]
        if key in reference.trainable and path not in trained
    ]
    untied = [
        Fault(
            owner_of(next((alias for alias, first in reference.aliases.items() if first == key), key)),
            f"the reference ties {key}, but the port holds copies that training would part: "
            + ", ".join(map(dotted, paths)),
        )
        for key, paths in plan.untied
        if key in reference.trainable
    ]
    return untrained + untied


def loading_hints(reference: Description, plan: Transfer, values: Mapping[Any, Any]) -> list[str]:
    """Names the port's variables whose `values` are not those of the reference's tensors of the same name."""
    hints = []
    for path, expected in plan.forward(reference.weights).items():
        actual = snapshot(values[path])
        if distance(expected, actual) > allowance(0, scale_of(expected), Precision.FLOAT32):
            how = " It holds the transpose." if np.array_equal(actual.T, expected) else ""
            hints.append(f"Going by names, {dotted(path)} does not hold {plan.sources[path][0]}.{how}")
    return hints[:_MOST_HINTS]


def computed_weights(reference: Description, values: Mapping[Any, Any]) -> list[str]:
    """The port's rounded `values` that were not merely moved: their largest is no number of the reference's."""
    peaks = {path: scale_of(snapshot(x)) for path, x in values.items() if is_inexact(x) and is_rounded(x)}
    left = np.array(list(peaks.values()))
    for weight in reference.weights.values():
        left = left[~np.isin(left, np.abs(weight[np.isin(np.abs(weight), left)]))] if is_inexact(weight) else left
    return [dotted(path) for path, peak in peaks.items() if peak in left]
