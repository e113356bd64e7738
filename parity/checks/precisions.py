"""Works out whether the reference runs in half precision, and what the port's default precision does on a GPU."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any

import jax

from parity.cases.depths import Check
from parity.core.case import Case
from parity.core.errors import Refused, WrongUse
from parity.core.numerics import FLOAT32, Half, Precision, is_inexact
from parity.core.runs import Kind
from parity.core.settings import Settings
from parity.verdict.judge import Judge


def half_of(live: Any, settings: Settings, cases: list[Case]) -> Half | None:
    """How the reference runs in half precision, if it does or is asked to. `cases` has an example in each mode."""
    weights, inputs = live.runner.state.halves, live.half_inputs
    found = {*weights.values(), *inputs.values(), *_casts(live, cases)}
    asked = Precision[settings.precision.upper()] if settings.precision else None
    if asked and found - {asked}:
        raise WrongUse(f"precision is {asked}, but the reference works in {(found - {asked}).pop()}.")
    if not (precision := asked or min(found, key=str, default=None)):
        return None
    floats = frozenset(n for n, x in cases[0].arrays().items() if is_inexact(x) and n not in cases[0].discrete)
    own = Half(precision, frozenset(weights), frozenset(inputs))
    if not found:
        stored = frozenset(key for key, x in live.description.weights.items() if x.dtype.kind == "f")
        own = Half(precision, stored, floats, imposed=True)
    ways = [own, replace(own, inputs=floats), replace(own, inputs=floats, autocast=True)]
    try:
        expected = live.expect(replace(cases[0], gradients=False))
    except Refused:  # the first case reports that
        return own
    return next((way for way in ways if expected.errors_in(way) is not None), own)


def _casts(live: Any, cases: list[Case]) -> Iterator[Precision]:
    for case in cases:
        try:
            yield from live.glance(case).halves
        except Refused:  # it may take the example only in the other mode
            continue


def default_precision_notes(judge: Judge, case: Case) -> list[str]:
    """The verdict pins matrix products to full precision. On a GPU or a TPU, JAX's own default is less."""
    if jax.default_backend() == "cpu" or judge.sides.half:
        return []
    try:
        expected = judge.expect(replace(case, gradients=False))
    except Refused:
        return []
    verdict = judge.fork().verdict(expected, Check(replace(FLOAT32, pinned=False), gradients=False), final=False)
    errors: Mapping[Any, float] = {
        d.slot: d.error / d.scale for d in verdict.mismatches if d.slot.kind is Kind.OUTPUT and d.scale
    }
    if not errors:
        return []
    return [
        f"On this {jax.default_backend().upper()} the port's own default for matrix products is less than float32, as "
        f"TF32 is, and its outputs are then off by {max(errors.values()):.0e} of their scale. The verdict is for full "
        'precision, which `jax.default_matmul_precision("highest")` gives.'
    ]
