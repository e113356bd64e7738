"""A few steps of training, each judged where the reference's trajectory has arrived.

Two trajectories left to themselves part for no fault. Adam turns the rounding in a gradient that is truly zero into a
full step, and one kink or tie sends the rest elsewhere. So a step is checked in two halves. At the same weights, the
two sides give the same outputs, running statistics and gradients. Given the same gradients, the two optimisers, each
with its own state, give the same weights.
"""

import dataclasses
import itertools
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import numpy as np

from parity.cases.depths import Check
from parity.checks.training.optimisers import TorchOptimiser, compare_optimisers
from parity.checks.training.schedules import compare_schedules
from parity.core.backend import Ability
from parity.core.case import Arrays, Case
from parity.core.errors import Refused, blaming_user, summarize
from parity.core.numerics import FLOAT64, Precision
from parity.core.runs import Kind, Run, owner_of
from parity.core.settings import Settings
from parity.core.tolerance import scale_of
from parity.core.words import count
from parity.verdict.judge import Judge
from parity.verdict.session import IfRefused, Session, Trial
from parity.verdict.verdicts import Verdict

STEPS = 3
_PLAIN_STEP = 0.01  # how far the weight with the largest gradient moves


def train(session: Session, judge: Judge, settings: Settings, draw: Callable[[str, int], Case]) -> None:
    """Tells `session` what the steps show. `draw(mode, step)` gives each step its inputs and draws."""
    if not (session.is_clean and settings.gradients and (settings.optimizers or "train" in settings.modes)):
        return
    try:
        with blaming_user(lambda error: Refused(f"one raises {summarize(error)}")):
            stopped = _train(session, judge, settings, draw)
    except Refused as refusal:
        stopped = str(refusal)
    if stopped and settings.optimizers:
        session.cannot_check(f"The optimisers could not be compared: {stopped}.")


def _train(session: Session, judge: Judge, settings: Settings, draw: Callable[[str, int], Case]) -> str | None:
    """Returns why the optimisers could not be compared, if they could not."""
    reference, mode = judge.sides.reference.description, "train" if "train" in settings.modes else "eval"
    weights = draw(mode, 0).weights
    carried: dict[Any, np.ndarray] = {}
    trained = [key for key in weights if key in reference.trainable and settings.optimizers]
    start = {key: Precision.FLOAT64.cast(weights[key]) for key in trained}
    optimiser = TorchOptimiser(settings.optimizers[0], start) if settings.optimizers and start else None
    history: list[Arrays] = []
    for step in range(STEPS):
        remark = f"after {count(step, 'training step')}" if step else ""
        case = dataclasses.replace(draw(mode, step), weights=weights, carried=carried, remark=remark)
        verdicts = session.run(judge, [Trial(case, [Check(FLOAT64)], IfRefused.OUT_OF_SCOPE)])
        if not session.is_clean:
            return None
        if not verdicts:
            return session.refusals[-1][1]
        gradients, state = (_named(verdicts[0].expected.exact, kind) for kind in (Kind.GRADIENT, Kind.STATE))
        carried = carried | _counters(judge, verdicts[0])
        del verdicts  # they take as much memory as all else
        if not all(np.isfinite(gradient).all() for gradient in gradients.values()):
            return f"the reference's gradients are not finite in step {step + 1}"
        if optimiser and not gradients:
            return "the reference gives no gradients"
        history.append(gradients if optimiser else {})
        weights = _after_step(
            weights, optimiser.step(gradients).items() if optimiser else _plain_step(weights, gradients), state
        )
        weights |= {alias: weights[key] for alias, key in reference.aliases.items()}
        del gradients
    if not (optimiser and settings.optimizers):
        return "the reference has no weight to train"
    if Ability.OPTIMISER not in judge.sides.port.abilities:
        return f"the port cannot {Ability.OPTIMISER}"
    stopped = compare_optimisers(session, judge.sides, settings.optimizers, weights, start, history)
    if session.is_clean and not stopped:
        compare_schedules(session, judge.sides, settings.optimizers, {**weights, **start}, list(start), history)
    return stopped


def _named(run: Run, kind: Kind) -> dict[str, np.ndarray]:
    return {slot.name: value for slot, value in run.of(kind).items()}


def _plain_step(weights: Arrays, gradients: Arrays) -> Iterator[tuple[str, np.ndarray]]:
    rate = _PLAIN_STEP / (max(map(scale_of, gradients.values()), default=0) or 1)
    return ((key, np.asarray(weights[key] - rate * gradient)) for key, gradient in gradients.items())


def _after_step(weights: Arrays, moved: Iterable[tuple[str, np.ndarray]], state: Arrays) -> dict[str, np.ndarray]:
    """What has changed is rounded to float32, as drawn weights are, since a converter may round it."""
    changed = ((key, value) for key, value in state.items() if not np.array_equal(value, weights.get(key, ())))
    return {**weights, **{key: Precision.FLOAT32.cast(value) for key, value in itertools.chain(moved, changed)}}


def _counters(judge: Judge, verdict: Verdict) -> dict[Any, np.ndarray]:
    """What the port keeps for itself, such as a count of batches, where the reference's module moved on too."""
    owners, before = judge.sides.correspondence.weights.owners, verdict.expected.case.weights
    after = verdict.expected.exact.of(Kind.STATE)
    moved = {owner_of(slot.name) for slot, value in after.items() if not np.array_equal(value, before[slot.name])}
    return {path: value for path, value in verdict.run.own_state.items() if owners.get(path) in moved}
