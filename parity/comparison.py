"""`compare` and `assert_parity`: one reference, one port, one example input."""

import dataclasses
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import jax
from flax import nnx
from torch import nn

from parity.baseline import Baseline
from parity.causes import explain
from parity.errors import summarize
from parity.examination import Examination, Reference
from parity.examples import Example
from parity.isolation import isolated
from parity.linking import Link
from parity.nests import to_numpy
from parity.probes import EXAMPLE, PROBES
from parity.progress import track
from parity.report import Report
from parity.runs import Inputs, Kind, Precision
from parity.settings import Settings
from parity.tally import Tally
from parity.torch_side.state import private_copy
from parity.training.steps import STEPS, train


class Trial(NamedTuple):
    """A case to be drawn. One that is not `thorough` checks float64 values only, which is one compilation."""

    spec: Inputs
    probe: str
    mode: str
    thorough: bool = True


def compare(
    reference: nn.Module,
    port: nnx.Module,
    /,
    *args: Any,
    kwargs: Mapping[str, Any] | None = None,
    probes: bool = True,
    vary_shapes: bool = True,
    seed: int = 0,
    **settings: Any,
) -> Report:
    """Checks whether `port(*args, **kwargs)` computes what `reference(*args, **kwargs)` computes.

    It works on copies of both, and leaves random generators and settings as they were. A mismatch is a report, not an
    exception.

    Args:
        reference: The torch module.
        port: The NNX module. Its weights do not matter: it gets the reference's.
        args: An example of the positional arguments: NumPy, torch or JAX arrays, plain values, or nests of them.
        kwargs: An example of the keyword arguments.
        probes: Whether to go beyond the example, to other scales, offsets, constants and shapes.
        vary_shapes: Whether the port must take the other lengths and batch sizes that the reference takes.
        seed: Fixes the weights, probes and draws.
        settings: Any field of `parity.Settings`.
    """
    _check_arguments(reference, port)
    options, tally = Settings(**settings), Tally()
    inputs = jax.tree.map(to_numpy, Inputs(args, dict(kwargs or {})))
    with isolated():
        live = Reference(private_copy(reference), options)
        linked = live.link(port, widens=True)
        tally.report.faults += linked.faults
        if not linked.port:
            tally.note(linked.hints)
            return tally.close()
        try:
            example = Example(live, inputs)
        except Exception as error:
            tally.report.unchecked.append(f"On the example, the reference raises {summarize(error)}")
            return tally.close()
        examination = _in_best_layout(live, linked, port, example, options, tally)
        trials = list(_trials(example, options, probes, vary_shapes))
        for number, trial in enumerate(track(trials, "cases")):
            _try(examination, live, trial, seed * len(trials) + number)
        if probes or options.optimizers:
            specs = {trial.mode: trial.spec for trial in trials if trial.thorough}
            probe, first = "normal" if probes else EXAMPLE, seed * STEPS
            train(examination, live, options, lambda mode, step: live.case(specs[mode], probe, mode, first + step))
        explain(tally.report.faults, live, examination)
    if example.kept and probes:
        tally.note([f"{', '.join(example.kept)} held only whole numbers, and so was kept as a mask or as indices."])
    tally.never_called(live.uncalled(tally.called))
    return tally.close()


def assert_parity(reference: nn.Module, port: nnx.Module, /, *args: Any, **options: Any) -> None:
    """Raises `AssertionError` with the report unless `compare`, given the same arguments, finds parity."""
    __tracebackhide__ = True
    report = compare(reference, port, *args, **options)
    if not report.ok:
        raise AssertionError(report)


def _check_arguments(reference: Any, port: Any) -> None:
    if isinstance(reference, nnx.Module) and isinstance(port, nn.Module):
        raise TypeError("The arguments are swapped: the torch module comes first, and then its NNX port.")
    if any(kind.__module__.startswith("flax.linen") for kind in type(port).__mro__):
        raise TypeError(
            f"The port must be a flax.nnx.Module, got the Flax Linen module {type(port).__name__}. "
            "Wrap it with nnx.bridge.ToNNX, or write it in NNX."
        )
    for value, kind, role in ((reference, nn.Module, "reference"), (port, nnx.Module, "port")):
        if not isinstance(value, kind):
            wanted = "torch.nn.Module" if kind is nn.Module else "flax.nnx.Module"
            raise TypeError(f"The {role} must be a {wanted}, got {type(value).__name__}.")


def _trials(example: Example, settings: Settings, probes: bool, vary_shapes: bool) -> Iterator[Trial]:
    for mode in settings.modes:
        spec = example.spec()
        if mode == "train" and not example.accepts(spec, EXAMPLE, mode):
            spec = example.larger_batch() if example.accepts(example.larger_batch(), EXAMPLE, mode) else spec
        yield from (Trial(spec, probe, mode) for probe in (EXAMPLE, *(PROBES if probes else ())))
    for spec in example.variants() if probes and vary_shapes else ():
        yield Trial(spec, "normal", settings.modes[0], thorough=False)


def _try(examination: Examination, live: Reference, trial: Trial, seed: int) -> None:
    case = live.case(trial.spec, trial.probe, trial.mode, seed, gradients=trial.thorough)
    if not trial.thorough:
        shapes = [list(leaf.shape) for leaf in jax.tree.leaves(case.inputs) if hasattr(leaf, "shape")]
        case = dataclasses.replace(case, remark=f"resized to {', '.join(map(str, shapes))}")
    baseline = live.answer(case)
    if isinstance(baseline, Baseline):
        examination.examine(baseline, tuple(Precision) if trial.thorough else [Precision.FLOAT64])
    else:
        examination.tally.refuse(case, baseline, counts=False)


def _in_best_layout(
    live: Reference, linked: Link, port: nnx.Module, example: Example, settings: Settings, tally: Tally
) -> Examination:
    """A port of a convolutional network may take its channels last, as NNX layers do. One case tells which it does."""
    plain = Examination(linked, tally, strict=False)
    if settings.channels_last is not None or settings.call_port or not example.channels_first:
        return plain
    baseline = live.answer(live.case(example.spec(), "normal", settings.modes[0], 0))

    def merit(examination: Examination) -> tuple[bool, bool, bool, int]:
        assert isinstance(baseline, Baseline)
        verdict = examination.judge.judge(baseline, Precision.FLOAT64, final=False)
        forward = [found for found in verdict.differences if not found.slot.kind.is_gradient]
        fits = not any(found.misshapen for found in forward if found.slot.kind is Kind.OUTPUT)
        near = sum(found.error <= 1e-3 * found.scale for found in forward)
        return not verdict.failed, not verdict.raised, fits, near

    if not isinstance(baseline, Baseline) or (as_given := merit(plain))[0]:
        return plain
    moved = Examination(
        live.link(port, dataclasses.replace(settings, channels_last=True), widens=True), tally, strict=False
    )
    if merit(moved) <= as_given:
        return plain
    tally.note(["The port takes its channels last, where the reference takes them on axis 1."])
    return moved
