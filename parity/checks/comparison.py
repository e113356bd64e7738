"""`compare` and `assert_parity`: one reference, one port, one example input."""

import dataclasses
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import jax
from flax import nnx
from torch import nn

from parity.backends.torch.reference import LiveReference
from parity.cases.depths import EXACT_VALUES, FULL, Check
from parity.cases.drawing import CaseSource
from parity.cases.examples import Example
from parity.cases.probes import EXAMPLE, PROBES
from parity.checks.judging import judge_for
from parity.checks.training.steps import STEPS, train
from parity.core.arrays import snapshot
from parity.core.case import Inputs
from parity.core.errors import Refused
from parity.core.isolation import isolated
from parity.core.numerics import FLOAT64
from parity.core.progress import track
from parity.core.report import Report
from parity.core.runs import Kind
from parity.core.settings import Settings
from parity.diagnosis.methods import IN_FULL
from parity.verdict.judge import Judge
from parity.verdict.session import IfRefused, Session, Trial
from parity.verdict.sides import Strictness


class _Wanted(NamedTuple):
    """A case that is still to be drawn. One that is `resized` checks float64 values only, which is one compilation."""

    spec: Inputs
    probe: str
    mode: str
    resized: bool = False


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

    It works on copies of both, and leaves random generators and settings as they were. Whatever the two modules do,
    the result is a report. Calls from several threads take turns.

    Args:
        reference: The torch module.
        port: The NNX module. Its weights do not matter: it gets the reference's.
        args: An example of the positional arguments: NumPy, torch or JAX arrays, plain values, or trees of them.
        kwargs: An example of the keyword arguments.
        probes: Whether to go beyond the example, to other scales, offsets, constants and shapes.
        vary_shapes: Whether the port must take the other lengths and batch sizes that the reference takes.
        seed: Fixes the weights, probes and draws.
        settings: Any field of `parity.Settings`.
    """
    _check_arguments(reference, port)
    options, session = Settings(**settings), Session(IN_FULL)
    with isolated(), session.guard():
        inputs = jax.tree.map(snapshot, Inputs(args, dict(kwargs or {})))
        _compare(session, LiveReference(reference, options, inputs), port, inputs, options, probes, vary_shapes, seed)
    return session.report()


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


def _compare(
    session: Session,
    live: LiveReference,
    port: nnx.Module,
    inputs: Inputs,
    settings: Settings,
    probes: bool,
    vary_shapes: bool,
    seed: int,
) -> None:
    if (mode := live.fixed_mode) and mode in settings.modes:
        session.note(f"The reference was traced in {mode} mode and cannot leave it, so only that mode was checked.")
        settings = dataclasses.replace(settings, modes=[mode])
    if not (judge := judge_for(session, live, port, settings, Strictness())):
        return
    cases = judge.sides.cases
    assert cases
    try:
        example = Example(live, cases, inputs)
    except Refused as refusal:
        return session.cannot_check(f"On the example, {refusal}")
    if settings.channels_last is None and not settings.call_port and example.channels_first:
        judge = _in_best_layout(session, judge, port, example, settings)
    wanted = list(_wanted(example, settings, probes, vary_shapes))
    first = seed * len(wanted)
    session.run(judge, (_trial(cases, each, first + number) for number, each in enumerate(track(wanted, "cases"))))
    if probes or settings.optimizers:
        specs, probe = {each.mode: each.spec for each in wanted if not each.resized}, "normal" if probes else EXAMPLE
        train(session, judge, settings, lambda mode, step: cases.draw(specs[mode], probe, mode, seed * STEPS + step))
    session.explain(judge)
    if example.kept and probes:
        session.note(f"{', '.join(example.kept)} held only whole numbers, and so was kept as a mask or as indices.")


def _wanted(example: Example, settings: Settings, probes: bool, vary_shapes: bool) -> Iterator[_Wanted]:
    for mode in settings.modes:
        spec = example.spec()
        if mode == "train" and not example.accepts(spec, EXAMPLE, mode):
            spec = example.larger_batch() if example.accepts(example.larger_batch(), EXAMPLE, mode) else spec
        yield from (_Wanted(spec, probe, mode) for probe in (EXAMPLE, *(PROBES if probes else ())))
    for spec in example.variants() if probes and vary_shapes else ():
        yield _Wanted(spec, "normal", settings.modes[0], resized=True)


def _trial(cases: CaseSource, wanted: _Wanted, seed: int) -> Trial:
    case = cases.draw(wanted.spec, wanted.probe, wanted.mode, seed, gradients=not wanted.resized)
    if wanted.resized:
        shapes = ", ".join(str(list(array.shape)) for array in case.arrays().values())
        case = dataclasses.replace(case, remark=f"resized to {shapes}")
    return Trial(case, EXACT_VALUES if wanted.resized else FULL, IfRefused.OUT_OF_SCOPE)


def _in_best_layout(session: Session, plain: Judge, port: nnx.Module, example: Example, settings: Settings) -> Judge:
    """A port of a convolutional network may take its channels last, as NNX layers do. One case tells which it does."""
    assert plain.sides.cases
    try:
        expected = plain.expect(plain.sides.cases.draw(example.spec(), "normal", settings.modes[0], 0))
    except Refused:
        return plain

    def merit(judge: Judge) -> tuple[bool, bool, bool, int]:
        verdict = judge.fork().verdict(expected, Check(FLOAT64), final=False)
        forward = [found for found in verdict.differences if not found.slot.kind.is_gradient]
        fits = not any(found.misshapen for found in forward if found.slot.kind is Kind.OUTPUT)
        near = sum(found.error <= 1e-3 * found.scale for found in forward)
        return not verdict.failed, not verdict.raised, fits, near

    if (as_given := merit(plain))[0]:
        return plain
    other = dataclasses.replace(settings, channels_last=True)
    moved = judge_for(Session(IN_FULL), plain.sides.reference, port, other, plain.sides.strictness)
    if not moved or merit(moved) <= as_given:
        return plain
    session.note("The port takes its channels last, where the reference takes them on axis 1.")
    return moved
