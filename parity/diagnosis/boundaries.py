"""Finds the edges of layers at which a port differs by design, in a case where something else is really wrong.

It is the test of the excuse for cancelling layers, made local. The reference keeps its own value at the edge, and is
forced everywhere else. The difference cancels if the next edges that feel it agree.
"""

import dataclasses

import numpy as np

from parity.backends.torch.forcing import Orders
from parity.core.correspondence import Edge
from parity.core.errors import PortError, Refused
from parity.core.runs import Kind, Slot
from parity.core.tolerance import Difference, distance
from parity.diagnosis.forced import Forced, can_force
from parity.verdict.excuses.cancelling import feels, nudge_for
from parity.verdict.judge import Judge
from parity.verdict.verdicts import Verdict

_MOST_EDGES = 64
_LONGEST_CHAIN = 6  # of edges through which a difference may pass before it cancels


def boundaries(judge: Judge, verdict: Verdict) -> set[Edge]:
    """For a declaration, a layer's output may differ only if it is listed as `unpaired`. So only inputs count there."""
    if not can_force(judge):
        return set()
    kinds = {Kind.LAYER_INPUT} if judge.sides.strictness.declared else {Kind.LAYER_INPUT, Kind.LAYER}
    try:
        forced = Forced(judge, verdict)
        found = {d.slot: d for d in forced.differences()[0] if not d.slot.kind.is_gradient}
        wrong, orders = forced.wrong(found, forced.orders), forced.orders
        firsts = {Edge(slot.kind, slot.name): slot for slot in reversed(wrong) if slot.kind in kinds}
        for edge, slot in list(reversed(firsts.items()))[:_MOST_EDGES] if len(wrong) > 1 else ():
            if edge not in orders.free:
                freed = _cancelling(forced, orders, found[slot], set(wrong))
                orders = freed if freed and {e.kind for e in freed.free - orders.free} <= kinds else orders
    except (Refused, PortError):  # the port's values are more than the reference can take, so nothing is proved
        return set()
    return set(orders.free)


def _cancelling(forced: Forced, orders: Orders, start: Difference, wrong_before: set[Slot]) -> Orders | None:
    """`orders` with the edges freed through which the difference at `start` passes, if it cancels after them."""
    passing = [start]
    for _ in range(_LONGEST_CHAIN):
        orders = orders.freeing(Edge(d.slot.kind, d.slot.name) for d in passing)
        plain = forced.look(orders)[0]
        moves = _moves(forced, orders, plain, start.slot, nudge_for(start))
        felt = [
            plain[slot] for slot, moved in moves.items() if feels(moved, plain[slot].allowance, plain[slot].allowance)
        ]
        if not felt:  # then it is harmless only if nothing uses it at all
            poison = np.full(start.expected.shape, np.nan)
            return None if any(_moves(forced, orders, plain, start.slot, poison).values()) else orders
        if not (differing := [d for d in felt if d.slot in forced.wrong(plain, orders)]):
            return orders
        for d in differing:
            is_same_tensor = any(np.array_equal(d.actual.ravel(), earlier.actual.ravel()) for earlier in passing)
            if d.slot.kind not in (Kind.LAYER, Kind.LAYER_INPUT) or not (is_same_tensor or d.slot in wrong_before):
                return None
        passing += differing
    return None


def _moves(
    forced: Forced, orders: Orders, plain: dict[Slot, Difference], slot: Slot, change: np.ndarray
) -> dict[Slot, float]:
    """How far each tensor at an edge that is still forced moves, when `change` is added at `slot`."""
    disturbed = forced.look(dataclasses.replace(orders, disturbances={slot: change}))[0]
    return {
        s: distance(d.expected, disturbed[s].expected)
        for s, d in plain.items()
        if s in disturbed and Edge(s.kind, s.name) not in orders.free
    }
