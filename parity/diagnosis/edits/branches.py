"""Rules for branches that the watched case does not take: thresholds, windows, clamps and masks."""

from collections.abc import Iterator
from typing import Any

import torch

from parity.diagnosis.edits.calls import Call, Change
from parity.diagnosis.edits.edit import Flaw

_COMPARING = ("lt", "le", "gt", "ge", "eq", "ne")
_CLAMPING = ("clamp", "clamp_min", "clamp_max", "hardtanh", "relu6", "maximum", "minimum", "nan_to_num")


def comparison(call: Call, result: Any) -> Iterator[Change]:
    if call.name in _COMPARING and isinstance(result, torch.Tensor) and result.numel() and result.all() == result.any():
        always = bool(result.all())
        what, now = f"the comparison {call.name}", f"always {str(always).lower()}"
        yield Change(Flaw.BRANCH, what, "as written", now, lambda call, now: torch.full_like(call(), always))


def bound(call: Call, result: Any) -> Iterator[Change]:
    """One that works in place has already changed its input, so whether it did anything cannot be told."""
    is_idle = call.name in (*_CLAMPING, "tril", "triu") and result is not call.x and torch.equal(result, call.x)
    if is_idle:
        yield Change(Flaw.BRANCH, call.name, "applied", "left out", lambda call, now: call.x.clone())


def select(call: Call, result: Any) -> Iterator[Change]:
    if call.name == "masked_fill" and not call.get(1, "mask").any():
        yield Change(Flaw.BRANCH, "the fill under a mask", "applied", "left out", lambda call, now: call.x.clone())


RULES = (comparison, bound, select)
