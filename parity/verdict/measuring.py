"""Runs the port on a case and sets its tensors beside the expected ones, before any excuse."""

import dataclasses
from collections.abc import Iterator, Mapping

import numpy as np

from parity.cases.variates import new_variate
from parity.core.backend import Survey
from parity.core.errors import PortError
from parity.core.numerics import Numerics, number_kind
from parity.core.reference import Expected
from parity.core.report import Fault
from parity.core.runs import Kind, Run, Script, Slot
from parity.matching.draws import Bindings, Pairing
from parity.matching.numbers import unrounded
from parity.matching.outputs import pair_outputs
from parity.matching.values import align
from parity.verdict.sides import Sides
from parity.verdict.verdicts import Verdict


def measure(
    sides: Sides, expected: Expected, numerics: Numerics, script: Script, bindings: Bindings | None = None
) -> Verdict:
    """The port gets the reference's draws by `bindings`, or else by the readings that have been chosen."""
    exact = expected.exact
    try:
        survey = sides.port.survey(expected.case, numerics)
        pairing = Pairing.of(exact.draws, survey.draws)
        bindings = pairing.read(sides.correspondence.values.readings) if bindings is None else bindings
        outputs = pair_outputs([slot.name for slot in exact.of(Kind.OUTPUT)], list(survey.outputs))
        variates = _variates(pairing.variates(exact.draws, bindings), survey, expected.case.seed)
        numbers = {**unrounded(survey.rounded, exact.numbers), **script.numbers}
        cotangents = _cotangents(exact, survey, outputs or {})
        script = dataclasses.replace(script, variates=variates, cotangents=cotangents, numbers=numbers)
        run = sides.port.run(expected.case, numerics, script)
    except PortError as error:
        return Verdict(
            expected,
            numerics,
            plain_faults=(Fault(error.path, f"the port raises {error}").at(error.site),),
            raised=True,
        )
    faults = [*survey.faults, *_output_faults(exact, run, outputs), *_wrongly_trained(sides, exact, run)]
    verdict = Verdict(
        expected,
        numerics,
        survey,
        script,
        run,
        outputs or {},
        plain_faults=tuple(faults),
        pairing=pairing,
        bindings=bindings,
        lone_in_reference=tuple(pairing.unpaired_reference),
        lone_in_port=tuple(pairing.unpaired_port),
    )
    return aligned(sides, verdict)


def aligned(sides: Sides, verdict: Verdict) -> Verdict:
    """`verdict` with the differences between its run and what it expects."""
    found, fits, orders = align(
        verdict.expected, verdict.run, verdict.outputs, sides.correspondence, verdict.numerics.standard
    )
    apart = {edge.path for edge in sides.correspondence.values.apart if edge.kind is Kind.LAYER}
    kept = tuple(d for d in found if d.slot.kind is not Kind.LAYER or d.slot.name not in apart)
    return verdict.but(
        differences=kept, fits=fits, orders=orders, cancelled=frozenset(apart & verdict.expected.exact.calls.keys())
    )


def _variates(paired: list[np.ndarray | None], survey: Survey, seed: int) -> list[np.ndarray | None]:
    """A draw that only the port makes gets numbers too, so the port is compiled once however draws are paired."""

    def own(number: int) -> np.ndarray | None:
        draw = survey.draws[number]
        is_known = draw.replayable and not draw.certain and (draw.family != "integer" or draw.span)
        return new_variate(draw, np.random.default_rng([seed, 7, number])) if is_known else None

    return [own(number) if variate is None else variate for number, variate in enumerate(paired)]


def _cotangents(exact: Run, survey: Survey, outputs: Mapping[str, str]) -> list[np.ndarray]:
    """The reference's cotangents in the port's order; none if the outputs do not correspond."""
    by_name = dict(zip((slot.name for slot in exact.of(Kind.OUTPUT)), exact.cotangents, strict=False))
    ordered = [by_name[name] for name in outputs.values()] if by_name else []
    return ordered if [c.shape for c in ordered] == list(survey.outputs.values()) else []


def _output_faults(exact: Run, run: Run, outputs: Mapping[str, str] | None) -> Iterator[Fault]:
    if outputs is None:
        port, reference = (
            ", ".join(f"{slot} of {list(y.shape)}" for slot, y in side.of(Kind.OUTPUT).items()) or "nothing"
            for side in (run, exact)
        )
        advice = "If that is by design, pick what to compare with `call_reference=` or `call_port=`"
        yield Fault("", f"the port returns {port}, and the reference {reference}. {advice}")
    for name, counterpart in (outputs or {}).items():
        ours, theirs = run.tensors[Slot(Kind.OUTPUT, name)], exact.tensors[Slot(Kind.OUTPUT, counterpart)]
        is_plain_zero = not theirs.ndim and number_kind(theirs) == "integers" and not theirs  # as in `loss = 0`
        if number_kind(ours) != number_kind(theirs) and not is_plain_zero:
            kinds = f"{number_kind(ours)} in the port and {number_kind(theirs)} in the reference"
            yield Fault("", f"output{counterpart} holds {kinds}")


def _wrongly_trained(sides: Sides, exact: Run, run: Run) -> list[Fault]:
    message = "is not trained in the reference, but is a parameter with a gradient in the port"
    return [
        Fault(slot.owner, f"{slot.name} {message}")
        for slot, gradient in run.of(Kind.GRADIENT).items()
        if slot not in exact.tensors and np.nan_to_num(gradient).any() and not sides.reference.description.all_frozen
    ]
