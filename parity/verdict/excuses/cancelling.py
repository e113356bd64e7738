"""Forgives a layer that returns something else in the port, if later code makes up for it.

A port may add the residual outside a block, where the reference adds it inside. That the results agree does not show
this: an argmax, or a long chain of sigmoids, hides a fault just as well. The difference cancels only if some later
tensor agrees although it *feels* that layer, which is tested by disturbing the layer in the reference.
"""

import math

import numpy as np

from parity.core.numerics import Precision, is_inexact
from parity.core.runs import Kind
from parity.core.tolerance import Difference, distance
from parity.verdict.excuses.excuse import Hearing
from parity.verdict.verdicts import Verdict

# The disturbance, as a share of the difference. It is too small to flip a rounding or a choice by chance.
_NUDGE = 1e-6
# A tensor feels the layer if, scaled up to the whole difference, the disturbance moves it by this many allowances.
_FELT = 1000


def cancelling_layers(verdict: Verdict, hearing: Hearing) -> tuple[Verdict, bool]:
    if not (hearing.sides.strictness.declared or verdict.results_differ or verdict.faults):
        firsts = {(d.slot.name, d.slot.leaf): d for d in reversed(verdict.mismatches)}
        proofs = {key: _cancels(verdict, found) for key, found in firsts.items()}
        proved = {name for name, _ in proofs} - {name for (name, _), holds in proofs.items() if not holds}
        kept = tuple(d for d in verdict.differences if d.slot.kind is not Kind.LAYER or d.slot.name not in proved)
        verdict = verdict.but(differences=kept, cancelled=verdict.cancelled | proved)
    return verdict, bool(verdict.cancelled)


def nudge_for(found: Difference) -> np.ndarray:
    """A small random disturbance of the reference's tensor."""
    size = found.error if math.isfinite(found.error) else found.scale or 1
    return _NUDGE * size * np.random.default_rng(0).uniform(-1, 1, found.expected.shape)


def feels(moved: float, exact_allowance: float, allowance: float) -> bool:
    """Whether a tensor that `nudge_for` has `moved` this far would show the whole difference plainly."""
    return exact_allowance < moved < math.inf and moved / _NUDGE > _FELT * allowance


def _cancels(verdict: Verdict, found: Difference) -> bool:
    expected = verdict.expected
    if not (run := expected.disturbed(found.slot, nudge_for(found))):
        return False
    for d in (d for d in verdict.differences if d.ok and d.slot in run.tensors and is_inexact(d.expected)):
        exact = expected.tolerance.uncapped(d.slot, Precision.FLOAT64)
        if feels(distance(d.expected, run.tensors[d.slot]), exact, d.allowance):
            return True
    poisoned = expected.disturbed(found.slot, np.full(found.expected.shape, np.nan))
    results = poisoned.results() if poisoned else {}  # if they stay as they are, nothing uses the tensor at all
    return bool(results) and not any(distance(expected.exact.tensors[slot], y) for slot, y in results.items())
