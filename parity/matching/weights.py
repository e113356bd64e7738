"""Works out which of the reference's tensors fill which of an NNX port's variables, and what is wrong with that."""

from collections.abc import Collection, Mapping
from typing import Any

import numpy as np

import chronax.transplant
from chronax.transplant import Plan, TransplantError
from parity.core.arrays import snapshot
from parity.core.numerics import Precision
from parity.core.reference import Description
from parity.core.report import Fault
from parity.core.runs import Kind, Slot, owner_of
from parity.core.settings import Settings
from parity.core.tolerance import Difference, allowance, distance, scale_of
from parity.core.words import dotted


def plan_weights(reference: Description, port: Any, settings: Settings) -> Plan:
    """A declared constant is transplanted if the port stores it, and left out if the port computes it."""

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
        return plan()
    except TransplantError:
        if not (stored := [key for key in reference.exact if key in reference.weights]):
            raise
        return plan(*stored)


def training_faults(reference: Description, plan: Plan, trained: Collection[Any]) -> list[Fault]:
    """Differences that no single call shows, and that training would. The port's `trained` variables get gradients."""
    untrained = [
        Fault(owner_of(key), f"{key} is trained in the reference, but {dotted(path)} is not an nnx.Param")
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


def loading_faults(reference: Description, plan: Plan, values: Mapping[Any, Any]) -> list[Fault]:
    """The port's variables whose `values` are not the reference's."""
    faults = []
    for path, expected in plan.forward(reference.weights).items():
        key, actual, scale = plan.sources[path][0], snapshot(values[path]), scale_of(expected)
        limit = allowance(0, scale, Precision.FLOAT32)
        difference = Difference(Slot(Kind.STATE, key), distance(expected, actual), limit, scale, expected, actual)
        if not difference.ok:
            how = " It holds the transpose." if np.array_equal(actual.T, expected) else ""
            faults.append(Fault(owner_of(key), f"{dotted(path)} does not hold {key}.{how}", difference=difference))
    return faults
