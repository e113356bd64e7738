"""Compares two optimisers over the whole length of their schedules.

That takes many steps, so only a few small weights get gradients, and the model is not run.
"""

import itertools
from collections.abc import Sequence
from typing import Any

import numpy as np

from parity.checks.training.optimisers import Factory, TorchOptimiser
from parity.core.case import Arrays
from parity.core.numerics import Precision
from parity.core.report import Fault, Unreached
from parity.core.runs import Kind, Slot
from parity.core.tolerance import MULTIPLE, Difference, distance, scale_of
from parity.core.words import count
from parity.verdict.session import Session
from parity.verdict.sides import Sides

# The budget: steps, and steps times the weights that optax goes through in each.
MOST_STEPS, _MOST_WORK = 20_000, 2e9
_STRETCHES = 64
_STILL = 1e-6  # a rate that changes by less than this share of its peak has come to rest


def compare_schedules(
    session: Session,
    sides: Sides,
    optimizers: tuple[Factory, Any],
    weights: Arrays,
    trained: Sequence[str],
    history: Sequence[Arrays],
) -> None:
    """The run is cut into stretches, and each weight must move as far in each stretch on both sides."""
    factory, transformation = optimizers
    start = {key: weights[key] for key in trained}
    most = int(np.clip(_MOST_WORK / sum(value.size for value in start.values()), 100, MOST_STEPS))
    needed, possible = _length(TorchOptimiser(factory, start), most)
    needed = max(needed, sides.port.horizon(transformation, weights))
    if not needed:
        return
    steps = min(needed + needed // 4 + 8, possible)
    stops = sorted({int(stop) for stop in np.linspace(1, steps, _STRETCHES)})
    theirs = TorchOptimiser(factory, start)
    keys = _few_keys(theirs, start, history)
    alone = [{key: gradient * (key in keys) for key, gradient in each.items()} for each in history]
    ours, _ = sides.port.optimise(transformation, weights, alone, stops)
    few = [{key: each[key] for key in keys} for each in history]
    path = [theirs.steps(few, range(*stretch)) for stretch in itertools.pairwise([0, *stops])]
    for key in (key for key in keys if key in ours[0]):
        expected, actual = (np.diff([each[key] for each in side], axis=0) for side in (path, ours))
        scale = scale_of(expected)
        limit = MULTIPLE[Precision.FLOAT32] * Precision.FLOAT32.epsilon * max(64 * scale, 1e-6 * scale_of(start[key]))
        for number, (x, y) in enumerate(zip(expected, actual, strict=True)):
            if (error := distance(x, y)) > limit:
                message = f"the schedules differ: steps {stops[number] + 1} to {stops[number + 1]} move {key} elsewhere"
                found = Difference(Slot(Kind.STATE, key), error, limit, scale, np.asarray(x), np.asarray(y))
                return session.add_faults([Fault("", message, difference=found)])
    session.note(f"The schedules agree for {count(steps, 'step')}.")
    if steps == most:
        session.coverage.add_unreached(Unreached("schedule", f"the schedule goes on after step {most}"))


def _length(optimiser: TorchOptimiser, most: int) -> tuple[int, int]:
    """The last step at which torch's rate still changes, and how many steps it can take, both up to `most`."""
    if not optimiser.has_schedule:
        return 0, most
    rates = np.array(optimiser.rates(most))
    moving = np.flatnonzero((np.abs(rates - rates[-1]) > _STILL * rates.max()).any(axis=1))
    return int(moving[-1]) + 2 if moving.size else 0, len(rates)


def _few_keys(optimiser: TorchOptimiser, start: Arrays, history: Sequence[Arrays]) -> list[str]:
    """The smallest vector and the smallest matrix in each group, among those whose gradients are more than rounding."""
    largest = max(map(scale_of, history[0].values()))
    chosen = {}
    for number, keys in enumerate(optimiser.groups_of_keys()):
        for key in sorted(keys, key=lambda key: -start[key].size):
            if scale_of(history[0][key]) > 1e-6 * largest:
                chosen[number, start[key].ndim > 1] = key
    return list(chosen.values())
