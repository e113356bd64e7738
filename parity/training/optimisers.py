"""A torch optimiser against an optax transformation, given the same weights and the same gradients."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import jax
import numpy as np
import optax
import torch
from flax import nnx

from chronax.transplant import Plan
from parity.jax_side.compiling import quick_jit
from parity.jax_side.program import Program
from parity.jax_side.variables import Path
from parity.report import Fault, Report
from parity.reporting.text import count
from parity.runs import Arrays, Kind, Precision, Slot
from parity.tolerance import WELL_CONDITIONED, Difference, allowance, distance, scale_of
from parity.torch_side.runner import torch_settings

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
            built = factory(list(self._weights.values()))
        self._steppers: list[Any] = (
            [built.optimizer, built] if isinstance(built, torch.optim.lr_scheduler.LRScheduler) else [built]
        )
        if not isinstance(self._steppers[0], torch.optim.Optimizer):
            raise TypeError(f"optimizers[0] must return a torch optimiser or scheduler, got {type(built).__name__}.")
        self.groups = self._steppers[0].param_groups
        for group in self.groups:
            group.update(edit)

    def step(self, gradients: Arrays) -> dict[str, np.ndarray]:
        for key, weight in self._weights.items():
            weight.grad = torch.tensor(self._precision.cast(gradients[key]))
        with torch_settings(self._precision, 0):
            for stepper in self._steppers:
                stepper.step()
        return {key: weight.numpy(force=True).copy() for key, weight in self._weights.items()}


def compare_optimisers(
    optimizers: tuple[Factory, Any],
    port: Any,
    weights: Arrays,
    start: Arrays,
    history: Sequence[Arrays],
    report: Report,
) -> None:
    """Adds a fault to `report` unless both optimisers take `start` along the same path under these gradients."""
    factory, transformation = optimizers
    ours, standard = _optax_path(transformation, port, {**weights, **start}, history)
    if merged := [
        key for key in start if key not in ours[0] and any(key in keys for keys in port.plan.sources.values())
    ]:
        report.notes.append(
            f"The port merges {', '.join(merged)} into fewer tensors, so an optimiser moves it otherwise: a sum of "
            "two biases goes half as far. The optimisers were not compared on those."
        )
    if standard is Precision.FLOAT32:
        report.notes.append("optax computes in float32 here, as its schedules do, so its steps were judged in float32.")

    def first_difference(**edit: object) -> tuple[int, Difference] | None:
        exact, rough = (TorchOptimiser(factory, start, precision, **edit) for precision in Precision)
        for step, (gradients, actual) in enumerate(zip(history, ours, strict=True), 1):
            for found in _differences(start, exact.step(gradients), rough.step(gradients), actual, standard):
                if not found.ok:
                    return step, found
        return None

    if not any(key in ours[0] for key in start):
        report.unchecked.append("The optimisers could not be compared: the port holds no weight as the reference does.")
    elif first := first_difference():
        step, found = first
        message = f"the optimisers differ: given the same gradients, step {step} moves {found.slot.name} elsewhere"
        groups = TorchOptimiser(factory, start).groups
        causes = (words for edit, words in _edits(groups) if not _fails(first_difference, edit))
        report.faults.append(Fault("", message, cause=next(causes, None), difference=found))
    else:
        report.notes.append(f"The optimisers agree for {count(len(history), 'step')}.")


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


def _optax_path(
    transformation: Any, port: Any, weights: Arrays, history: Sequence[Arrays]
) -> tuple[Sequence[Arrays], Precision]:
    """The reference's tensors after each step on the port's own tree of parameters, and the precision of the steps."""
    plan: Plan = port.plan
    values = {path: value for path, value in plan.forward(weights).items() if port.is_trained(path)}
    whole = plan.backward(values)
    own = [path for path in values if all(key in whole for key in plan.sources[path])]
    zeros = {key: np.zeros_like(value) for key, value in weights.items()}

    def tree(flat: Mapping[Path, np.ndarray]) -> Any:
        return nnx.from_flat_state({path: Precision.FLOAT64.cast(np.asarray(value)) for path, value in flat.items()})

    def gradient(gradients: Arrays) -> Any:
        moved = {path: plan.formulas[path].forward(zeros | dict(gradients)) for path in own}
        return tree({path: moved.get(path, np.zeros_like(value)) for path, value in values.items()})

    @quick_jit
    def step(parameters: Any, state: Any, gradients: Any) -> tuple[Any, Any]:
        updates, state = transformation.update(gradients, state, parameters)
        return optax.apply_updates(parameters, updates), state

    parameters, path = tree(values), []
    with jax.enable_x64(True):
        state = quick_jit(transformation.init)(parameters)
        rounds = Program(step.trace(parameters, state, gradient(history[0])).jaxpr).narrow_places()
        for gradients in history:
            parameters, state = step(parameters, state, gradient(gradients))
            path.append(plan.backward(dict(nnx.to_flat_state(parameters))))
    return path, Precision.FLOAT32 if rounds else Precision.FLOAT64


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
    except Exception:  # not every optimiser takes every edit
        return True
