"""A torch optimiser against an optax transformation, given the same weights and the same gradients."""

import contextlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import torch

from parity.backends.torch.settings import torch_settings
from parity.core.case import Arrays
from parity.core.errors import WrongUse, is_ours, pass_on
from parity.core.numerics import Precision
from parity.core.report import Fault
from parity.core.runs import Kind, Slot
from parity.core.tolerance import WELL_CONDITIONED, Difference, allowance, distance, scale_of
from parity.core.words import count
from parity.verdict.session import Session
from parity.verdict.sides import Sides

Factory = Callable[[list[torch.nn.Parameter]], Any]
_DECAY = {False: "adds weight decay to the gradient (L2)", True: "decouples weight decay from the gradient"}


class TorchOptimiser:
    """What `factory` builds on copies of `start`: an optimiser, or a scheduler with one. `edit` overrides options."""

    def __init__(
        self, factory: Factory, start: Arrays, precision: Precision = Precision.FLOAT64, **edit: object
    ) -> None:
        self._precision = precision
        self._weights = {key: torch.nn.Parameter(torch.tensor(precision.cast(value))) for key, value in start.items()}
        with torch_settings(precision, 0):
            built = pass_on(factory, list(self._weights.values()))
        self._steppers: list[Any] = (
            [built.optimizer, built] if isinstance(built, torch.optim.lr_scheduler.LRScheduler) else [built]
        )
        if not isinstance(self._steppers[0], torch.optim.Optimizer):
            raise WrongUse(f"optimizers[0] must return a torch optimiser or scheduler, got {type(built).__name__}.")
        self.groups = self._steppers[0].param_groups
        for group in self.groups:
            group.update(edit)

    @property
    def has_schedule(self) -> bool:
        return len(self._steppers) > 1

    def groups_of_keys(self) -> list[list[str]]:
        keys = {id(weight): key for key, weight in self._weights.items()}
        return [[keys[id(weight)] for weight in group["params"] if id(weight) in keys] for group in self.groups]

    def step(self, gradients: Arrays) -> dict[str, np.ndarray]:
        return self.steps([gradients], range(1))

    def steps(self, history: Sequence[Arrays], numbers: range) -> dict[str, np.ndarray]:
        """The weights that have gradients in `history`, after the steps of these `numbers` take those in turn."""
        tensors = [{key: torch.tensor(self._precision.cast(g)) for key, g in each.items()} for each in history]
        with torch_settings(self._precision, 0):
            for number in numbers:
                for key, gradient in tensors[number % len(tensors)].items():
                    self._weights[key].grad = gradient.clone()
                for stepper in self._steppers:
                    pass_on(stepper.step)
        return {key: self._weights[key].numpy(force=True).copy() for key in history[0]}

    def rates(self, most: int) -> list[tuple[float, ...]]:
        """The learning rates at each of the next steps, for as long as the scheduler goes on, up to `most`."""
        found = []
        with torch_settings(self._precision, 0), contextlib.suppress(ValueError):  # as `OneCycleLR` raises at its end
            for _ in range(most):
                rates = tuple(float(group["lr"]) for group in self.groups)
                pass_on(self._steppers[-1].step)
                found.append(rates)
        return found


def compare_optimisers(
    session: Session,
    sides: Sides,
    optimizers: tuple[Factory, Any],
    weights: Arrays,
    start: Arrays,
    history: Sequence[Arrays],
) -> str | None:
    """Reports a fault unless both optimisers take `start` along the same path under the gradients in `history`.

    Returns why they could not be compared, if they could not.
    """
    factory, transformation = optimizers
    ours, standard = sides.port.optimise(transformation, {**weights, **start}, history, range(1, len(history) + 1))
    if merged := [key for key in start if key not in ours[0] and key in sides.correspondence.weights.held]:
        session.note(
            f"The port merges {', '.join(merged)} into fewer tensors, so an optimiser moves it otherwise: a sum of "
            "two biases goes half as far. The optimisers were not compared on those."
        )
    if standard is Precision.FLOAT32:
        session.note("optax computes in float32 here, as its schedules do, so its steps were judged in float32.")

    def first_difference(**edit: object) -> tuple[int, Difference] | None:
        exact, rough = (
            TorchOptimiser(factory, start, precision, **edit) for precision in (Precision.FLOAT64, Precision.FLOAT32)
        )
        for step, (gradients, actual) in enumerate(zip(history, ours, strict=True), 1):
            for found in _differences(start, exact.step(gradients), rough.step(gradients), actual, standard):
                if not found.ok:
                    return step, found
        return None

    if not any(key in ours[0] for key in start):
        return "the port holds no weight as the reference does"
    if first := first_difference():
        step, found = first
        message = f"the optimisers differ: given the same gradients, step {step} moves {found.slot.name} elsewhere"
        groups = TorchOptimiser(factory, start).groups
        causes = (words for edit, words in _edits(groups) if not _fails(first_difference, edit))
        session.add_faults([Fault("", message, cause=next(causes, None), difference=found)])
    else:
        session.note(f"The optimisers agree for {count(len(history), 'step')}.")
    return None


def _differences(
    start: Arrays, exact: Arrays, rough: Arrays, actual: Arrays, standard: Precision
) -> Iterator[Difference]:
    """Torch works out its bias corrections in Python, so its float32 run does not show how much they round."""
    for key in (key for key in exact if key in actual):
        scale = max(scale_of(start[key]), scale_of(exact[key]))
        errors = distance(exact[key], rough[key]), WELL_CONDITIONED * distance(exact[key], start[key])
        limit = allowance(max(filter(np.isfinite, errors), default=0), scale, standard)
        yield Difference(
            Slot(Kind.STATE, key), distance(exact[key], actual[key]), limit, scale, exact[key], actual[key]
        )


def _edits(groups: Sequence[Mapping[str, Any]]) -> Iterator[tuple[dict[str, object], str]]:
    """Changes to the torch optimiser's options, each with what it proves if the two then agree."""
    options = groups[0]
    for name, value in options.items():
        if name == "decoupled_weight_decay":
            yield {name: not value}, f"the torch optimiser {_DECAY[value]}, and optax's {_DECAY[not value]}"
        elif isinstance(value, bool):
            yield {name: not value}, f"the torch optimiser has {name}={value}; with {not value} the two agree"
    if decay := max(group.get("weight_decay", 0) for group in groups):
        yield {"weight_decay": 0}, f"the torch optimiser has weight_decay={decay}; with 0 the two agree"


def _fails(first_difference: Callable[..., Any], edit: Mapping[str, object]) -> bool:
    try:
        return first_difference(**edit) is not None
    except Exception as error:  # not every optimiser takes every edit
        if is_ours(error):
            raise
        return True
