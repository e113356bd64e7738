"""`compare` and `assert_parity`: one reference, one port, one example input."""

import dataclasses
from collections.abc import Mapping
from typing import Any

import jax
from flax import nnx
from torch import nn

from parity.backends.torch.reference import LiveReference
from parity.cases.depths import FULL, THOROUGH, Check
from parity.cases.domains import check_names, declared, domain_of
from parity.cases.drawing import CaseSource
from parity.cases.examples import Example
from parity.cases.informant import accepted
from parity.cases.inputs import Floats, described, later_calls, plain_names, resized
from parity.cases.probes import EXAMPLE, PROBES
from parity.checks.exploring import SEQUENCE_PROBES, Exploration
from parity.checks.judging import judge_for
from parity.checks.training.steps import STEPS, train
from parity.core.arrays import snapshot
from parity.core.case import Case, Inputs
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


def compare(
    reference: nn.Module,
    port: nnx.Module,
    /,
    *args: Any,
    kwargs: Mapping[str, Any] | None = None,
    probes: bool = True,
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
        probes: Whether to go beyond the example, to other values, masks, shapes and sequences of calls.
        seed: Fixes the weights, probes and draws.
        settings: Any field of `parity.Settings`.
    """
    _check_arguments(reference, port)
    options, session = Settings(**settings), Session(IN_FULL)
    with isolated(), session.guard():
        inputs = jax.tree.map(snapshot, Inputs(args, dict(kwargs or {})))
        _compare(session, LiveReference(reference, options, inputs), port, inputs, options, probes, seed)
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
    seed: int,
) -> None:
    if (mode := live.fixed_mode) and mode in settings.modes:
        session.note(f"The reference was traced in {mode} mode and cannot leave it, so only that mode was checked.")
        settings = dataclasses.replace(settings, modes=[mode])
    if not (judge := judge_for(session, live, port, settings, Strictness())):
        return
    cases = judge.sides.cases
    assert cases
    calls = [inputs, *(jax.tree.map(snapshot, call) for call in later_calls(settings.then))]
    cases.expect_later(calls)
    arrays = Case({}, tuple(calls), EXAMPLE).arrays()
    check_names(settings.domains, [*arrays, *plain_names(inputs)], list(live.description.weights))
    given = {name: declared(domain, x) for name, x in arrays.items() if (domain := domain_of(name, settings.domains))}
    try:
        example = Example(live, cases, calls[:1], given, infers=probes)
        later = Example(live, cases, calls, given, infers=probes).specs if len(calls) > 1 else ()
    except Refused as refusal:
        return session.cannot_check(f"On the example, {refusal}")
    if settings.channels_last is None and not settings.call_port and example.channels_first:
        judge = _in_best_layout(session, judge, port, example, settings)
    specs: dict[str, Inputs] = {mode: _trainable(live, cases, example.specs[0], mode) for mode in settings.modes}
    wanted = [(mode, probe) for mode in settings.modes for probe in (EXAMPLE, *(PROBES if probes else ()))]
    first = seed * (len(wanted) + 1)
    drawn = (cases.draw(specs[m], p, m, first + n) for n, (m, p) in enumerate(track(wanted, "cases")))
    session.run(judge, (Trial(_marked(case, specs[case.mode]), FULL, IfRefused.OUT_OF_SCOPE) for case in drawn))
    exploring = Exploration(session, judge, live, settings, specs, THOROUGH, first + len(wanted))
    exploring.declared_sequence(later, (EXAMPLE, *(SEQUENCE_PROBES if probes else ())))
    if probes:
        exploring.values(plain_numbers=True)
        exploring.shapes()
        exploring.repeated_calls()
        exploring.search()
    if probes or settings.optimizers:
        probe = "normal" if probes else EXAMPLE
        train(session, judge, settings, lambda mode, step: cases.draw(specs[mode], probe, mode, seed * STEPS + step))
    session.explain(judge)


def _trainable(live: LiveReference, cases: CaseSource, spec: Inputs, mode: str) -> Inputs:
    """`spec`, or the same with three samples in place of one, if a BatchNorm cannot train on that."""
    larger = resized(spec, {(name, 0): 3 for name, leaf in described(spec).items() if leaf.shape[:1] == (1,)})
    for each in (spec, larger) if mode == "train" else ():
        if accepted(live, cases.draw(each, EXAMPLE, mode, 0)):
            return each
    return spec


def _marked(case: Case, spec: Inputs) -> Case:
    """`case`, naming the inputs that its probe has varied."""
    varied = [name for name, leaf in described(spec).items() if isinstance(leaf, Floats) and case.probe != EXAMPLE]
    return dataclasses.replace(case, varied=tuple(varied))


def _in_best_layout(session: Session, plain: Judge, port: nnx.Module, example: Example, settings: Settings) -> Judge:
    """A port of a convolutional network may take its channels last, as NNX layers do. One case tells which it does."""
    assert plain.sides.cases
    try:
        expected = plain.expect(plain.sides.cases.draw(example.specs[0], "normal", settings.modes[0], 0))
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
    moved = moved.fork(cases=plain.sides.cases)
    session.note("The port takes its channels last, where the reference takes them on axis 1.")
    return moved
