"""Finds the weights that the user's converter leaves out, though the reference's outputs depend on them."""

import dataclasses
from collections.abc import Iterator, Sequence
from typing import Any

from chronax.transplant import matches
from parity.cases.informant import accepted
from parity.cases.weights import draw_weights
from parity.core.case import Case
from parity.core.report import Fault
from parity.core.runs import Kind, is_statistic, owner_of
from parity.core.settings import Settings
from parity.core.tolerance import distance, scale_of
from parity.core.words import some
from parity.verdict.judge import Judge

_FELT = 1e-9  # as a share of an output's scale. The bias of attention's keys moves it only by rounding.


def left_out_weights(judge: Judge, case: Case, settings: Settings) -> list[Fault]:
    """One fault that names them all, or none."""
    live: Any = judge.sides.reference
    reference, held = live.description, judge.sides.correspondence.weights.held
    missing = [
        key
        for key, weight in reference.weights.items()
        if (key in reference.learnt or is_statistic(key)) and weight.dtype.kind == "f"
        if key not in held and not any(matches(key, glob) for glob in settings.ignore)
    ]
    if not (missing and (plain := accepted(live, case))):
        return []

    def felt(keys: Sequence[str]) -> Iterator[str]:
        drawn = draw_weights(dataclasses.replace(reference, weights=case.weights), keys, case.seed + 1)
        run = accepted(live, dataclasses.replace(case, weights=drawn))
        outputs = plain.of(Kind.OUTPUT).items()
        if run and any(distance(y, run.tensors[slot]) > _FELT * scale_of(y) for slot, y in outputs):
            yield from keys if len(keys) == 1 else (*felt(keys[: len(keys) // 2]), *felt(keys[len(keys) // 2 :]))

    if not (keys := list(felt(missing))):
        return []
    message = f"the converter leaves out {some(keys)}, on which the reference's output depends"
    return [Fault(owner_of(keys[0]), message, tensors=tuple(keys))]
