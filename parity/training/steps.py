"""A few steps of training, each judged where the reference's trajectory has arrived.

Two trajectories left to themselves part for no fault. Adam turns the rounding in a gradient that is truly zero into a
full step, and one kink or tie sends the rest elsewhere. So a step is checked in two halves. At the same weights, the
two sides give the same outputs, running statistics and gradients. Given the same gradients, the two optimisers, each
with its own state, give the same weights.
"""

import dataclasses
from collections.abc import Callable
from typing import Any

import numpy as np

from parity.baseline import Baseline
from parity.errors import summarize
from parity.examination import Examination, Reference
from parity.jax_side.runner import JaxSide
from parity.judge import Verdict
from parity.reporting.text import count
from parity.runs import Arrays, Case, Kind, Precision, owner_of
from parity.settings import Settings
from parity.tolerance import scale_of
from parity.training.optimisers import TorchOptimiser, compare_optimisers

STEPS = 3
_PLAIN_STEP = 0.01  # how far the weight with the largest gradient moves


def train(examination: Examination, live: Reference, settings: Settings, draw: Callable[[str, int], Case]) -> None:
    """Adds what the steps show to the examination's report. `draw(mode, step)` gives each step its inputs and draws."""
    report, state = examination.tally.report, live.side.state
    if report.faults or report.unchecked or not (settings.optimizers or "train" in settings.modes):
        return
    mode = "train" if "train" in settings.modes else "eval"
    weights = draw(mode, 0).weights
    carried: dict[Any, np.ndarray] = {}
    start = {key: Precision.FLOAT64.cast(value) for key, value in weights.items() if key in state.trainable}
    optimiser = TorchOptimiser(settings.optimizers[0], start) if settings.optimizers and start else None
    history: list[Arrays] = []
    stopped = "" if start else "the reference has no weight to train"
    for step in range(STEPS):
        remark = f"after {count(step, 'training step')}" if step else ""
        baseline = live.answer(dataclasses.replace(draw(mode, step), weights=weights, carried=carried, remark=remark))
        if not isinstance(baseline, Baseline):
            stopped = baseline
            break
        verdicts = examination.examine(baseline, [Precision.FLOAT64])
        if report.faults:
            return
        gradients = {slot.name: value for slot, value in baseline.exact.of(Kind.GRADIENT).items()}
        if not all(np.isfinite(gradient).all() for gradient in gradients.values()):
            stopped = f"the reference's gradients are not finite in step {step + 1}"
            break
        history.append(gradients)
        carried = carried | _counters(examination, verdicts[0])
        moved = optimiser.step(gradients) if optimiser else _plain_step(weights, gradients)
        weights = {**weights, **moved, **{slot.name: value for slot, value in baseline.exact.of(Kind.STATE).items()}}
        weights |= {alias: weights[key] for alias, key in state.aliases.items()}
    if settings.optimizers and stopped:
        report.unchecked.append(f"The optimisers could not be compared: {stopped}.")
    elif settings.optimizers and not isinstance(examination.link.port, JaxSide):
        report.unchecked.append("The optimisers could not be compared: optax needs a port in NNX.")
    elif settings.optimizers:
        try:
            compare_optimisers(settings.optimizers, examination.link.port, weights, start, history, report)
        except Exception as error:
            report.unchecked.append(f"The optimisers could not be compared: one raises {summarize(error)}")


def _plain_step(weights: Arrays, gradients: Arrays) -> dict[str, np.ndarray]:
    rate = _PLAIN_STEP / (max(map(scale_of, gradients.values()), default=0) or 1)
    return {key: np.asarray(weights[key] - rate * gradient) for key, gradient in gradients.items()}


def _counters(examination: Examination, verdict: Verdict) -> dict[Any, np.ndarray]:
    """What the port keeps for itself, such as a count of batches, where the reference's module moved on too."""
    port, before = examination.link.port, verdict.baseline.case.weights
    if not isinstance(port, JaxSide):
        return {}
    after = verdict.baseline.exact.of(Kind.STATE)
    moved = {owner_of(slot.name) for slot, value in after.items() if not np.array_equal(value, before[slot.name])}
    return {path: value for path, value in verdict.run.own_state.items() if port.plan.modules.get(path[:-1]) in moved}
