"""`compare` and `assert_parity`: one reference, one port, one example input."""

import dataclasses
import functools
from collections.abc import Mapping
from typing import Any

import jax
from torch import nn

from parity.backends.jax.kinds import style_of
from parity.backends.torch.reference import LiveReference
from parity.cases.depths import FULL, THOROUGH
from parity.cases.domains import check_names, declared, domain_of
from parity.cases.drawing import CaseSource
from parity.cases.examples import Example
from parity.cases.informant import accepted
from parity.cases.inputs import Floats, described, later_calls, plain_names, resized
from parity.cases.probes import EXAMPLE, PROBES
from parity.checks.exploring import SEQUENCE_PROBES, Exploration
from parity.checks.judging import better_of, judge_for
from parity.checks.precisions import default_precision_notes
from parity.checks.training.steps import STEPS, train
from parity.core.arrays import snapshot, to_numpy
from parity.core.case import Case, Inputs
from parity.core.errors import Refused
from parity.core.isolation import isolated
from parity.core.numerics import Precision
from parity.core.progress import track
from parity.core.report import Report
from parity.core.settings import Settings
from parity.diagnosis.methods import IN_FULL
from parity.verdict.session import IfRefused, Session, Trial
from parity.verdict.sides import Strictness


def compare(
    reference: nn.Module,
    port: Any,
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
        port: An NNX, Linen or Equinox module, or a function `port(weights, *args, **kwargs)`. It gets the reference's
            weights, through `convert=` or else by their names.
        args: An example of the positional arguments: NumPy, torch or JAX arrays, plain values, or trees of them.
        kwargs: An example of the keyword arguments.
        probes: Whether to go beyond the example, to other values, masks, shapes and sequences of calls.
        seed: Fixes the weights, probes and draws.
        settings: Any field of `parity.Settings`.
    """
    _check_arguments(reference, port)
    options, session = Settings(**settings), Session(IN_FULL)
    with isolated(), session.guard():
        given = jax.tree.map(to_numpy, Inputs(args, dict(kwargs or {})))
        halves = {name: half for name, x in given.arrays().items() if (half := Precision.half_named(x.dtype))}
        inputs = jax.tree.map(snapshot, given)
        _compare(session, LiveReference(reference, options, inputs, halves), port, inputs, options, probes, seed)
    return session.report()


def assert_parity(reference: nn.Module, port: Any, /, *args: Any, **options: Any) -> None:
    """Raises `AssertionError` with the report unless `compare`, given the same arguments, finds parity."""
    __tracebackhide__ = True
    report = compare(reference, port, *args, **options)
    if not report.ok:
        raise AssertionError(report)


def _check_arguments(reference: Any, port: Any) -> None:
    if style_of(reference) and isinstance(port, nn.Module):
        raise TypeError("The arguments are swapped: the torch module comes first, and then its port.")
    if not isinstance(reference, nn.Module):
        raise TypeError(f"The reference must be a torch.nn.Module, got {type(reference).__name__}.")
    if not style_of(port):
        got = f"the class {port.__name__}" if isinstance(port, type) else type(port).__name__
        raise TypeError(f"The port must be an NNX, Linen or Equinox module, or a function, got {got}.")


def _compare(
    session: Session,
    live: LiveReference,
    port: Any,
    inputs: Inputs,
    settings: Settings,
    probes: bool,
    seed: int,
) -> None:
    if (mode := live.fixed_mode) and mode in settings.modes:
        session.note(f"The reference was traced in {mode} mode and cannot leave it, so only that mode was checked.")
        settings = dataclasses.replace(settings, modes=[mode])
    calls = [inputs, *(jax.tree.map(snapshot, call) for call in later_calls(settings.then))]
    if not (judge := judge_for(session, live, port, settings, Strictness(), calls)):
        return
    cases = judge.sides.cases
    assert cases
    arrays = Case({}, tuple(calls), EXAMPLE).arrays()
    check_names(settings.domains, [*arrays, *plain_names(inputs)], list(live.description.weights))
    given = {name: declared(domain, x) for name, x in arrays.items() if (domain := domain_of(name, settings.domains))}
    try:
        example = Example(live, cases, calls[:1], given, infers=probes)
        later = Example(live, cases, calls, given, infers=probes).specs if len(calls) > 1 else ()
    except Refused as refusal:
        return session.cannot_check(f"On the example, {refusal}")
    if settings.channels_last is None and not settings.call_port and example.channels_first:
        note = "The port takes its channels last, where the reference takes them on axis 1."
        moved = dataclasses.replace(settings, channels_last=True)
        other = functools.partial(judge_for, Session(IN_FULL), live, port, moved, Strictness(), calls)
        judge = better_of(session, judge, other, cases.draw(example.specs[0], "normal", settings.modes[0], 0), note)
    specs: dict[str, Inputs] = {mode: _trainable(live, cases, example.specs[0], mode) for mode in settings.modes}
    has_floats = any(isinstance(leaf, Floats) for leaf in described(example.specs[0]).values())
    others = PROBES if has_floats or cases.parameters else ["normal"]  # a probe only changes floats and drawn weights
    wanted = [(mode, probe) for mode in settings.modes for probe in (EXAMPLE, *(others if probes else ()))]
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
    if session.is_clean:
        session.note(*default_precision_notes(judge, cases.draw(example.specs[0], EXAMPLE, settings.modes[0], first)))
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
