"""A `Port` at one config, ready for mutants. Everything is built on first use, and compiled once for them all."""

import contextlib
import copy
import dataclasses
import itertools
from collections.abc import Hashable, Iterator
from functools import cached_property

from parity.baseline import Baseline
from parity.declarations import Config, Port
from parity.edits.catalogue import Catalogue
from parity.edits.edit import Edit, Flaw, Side, applied
from parity.edits.in_port import is_stabilising, port_edits
from parity.gate.depths import THOROUGH, Depth
from parity.gate.subjects import Subject, input_spec, patched_reference
from parity.jax_side.runner import JaxSide
from parity.mutation.effects import Effects
from parity.probes import PROBES
from parity.report import Fault
from parity.runs import Case, Kind, Precision
from parity.tally import Tally

USUAL_TOLERANCE = 1e-4


class NotRight(ValueError):
    """The port fails with no mutant in it, so a failure with one says nothing."""


class Bench:
    """`depth` is how deeply the gate checks this config, or `None` if the gate does not run it."""

    def __init__(self, port: Port, config: Config, seed: int, depth: Depth | None) -> None:
        self.port, self.config, self.depth, self._seed = port, config, depth, seed
        self._edits: dict[Side, dict[Hashable, Edit]] = {}
        self._mutated_ports: dict[Edit, JaxSide] = {}
        self._compared: dict[tuple[str, str, Precision], set[str]] = {}

    @cached_property
    def subject(self) -> Subject:
        subject = Subject(self.port, self.config, self._seed, self.depth or THOROUGH)
        for fault in subject.link.faults:
            raise self._not_right(fault.message)
        return subject

    def edits(self, side: Side) -> dict[Hashable, Edit]:
        """Those that fit here, by their identity. The other methods take one of these."""
        if side not in self._edits:
            if side is Side.REFERENCE:
                found = [edit for catalogue in self._catalogues for edit in catalogue.edits()]
            else:
                port, reference = self.subject.link.port, self.subject.reference.side.module
                found = list(port_edits(port.parts(), reference)) if isinstance(port, JaxSide) else []
            self._edits[side] = {edit.identity: edit for edit in found if not is_stabilising(edit)}
        return self._edits[side]

    def is_changed_by(self, edit: Edit) -> bool:
        if edit.side is Side.REFERENCE:
            return self._effects.in_reference(edit)
        assert self.subject.link.port
        precision = Precision.FLOAT32 if edit.flaw is Flaw.VARIANCE_FORM else Precision.FLOAT64
        return self._effects.in_port(self.subject.link.port, self._mutated_port(edit), precision)

    def first_fault(self, edit: Edit) -> Fault | None:
        """What the gate reports first for this config, with the mutant in."""
        tally = Tally()
        with self._mutated(edit) as subject:
            subject.examine(tally, subject.cases(list(PROBES)))
        return next(iter(tally.report.faults), None)

    def places(self, edit: Edit, fault: Fault) -> set[str]:
        """The modules that the gate may rightly name. It first makes sure that `fault` is the mutant's doing."""
        assert fault.case
        assert fault.precision
        compared = self.control(fault.case, fault.precision)
        return {place for catalogue in self._catalogues for place in catalogue.places(edit, compared)}

    def control(self, case: Case, precision: Precision) -> set[str]:
        """The layers that are compared in a case with no mutant. It has to pass."""
        key = case.probe, case.mode, precision
        if key not in self._compared:
            baseline = self.subject.reference.answer(case)
            if not isinstance(baseline, Baseline):
                raise self._not_right(baseline)
            verdict = self.subject.examination(Tally()).verdict(baseline, precision)
            if verdict.failed or verdict.unchecked:
                raise self._not_right(f"it does not pass in {precision}, {case}")
            self._compared[key] = {d.slot.name for d in verdict.differences if d.slot.kind is Kind.LAYER}
        return self._compared[key]

    def usual_script_catches(self, edit: Edit) -> bool:
        """Default weights, one N(0, 1) input, eval mode, float32 and a fixed tolerance; but with draws replayed."""
        with self._mutated(edit) as subject:
            weights = subject.reference.side.state.weights
            case = dataclasses.replace(subject.case("normal", "eval", gradients=False), weights=weights)
            if not isinstance(baseline := subject.reference.answer(case), Baseline):
                return True
            verdict = subject.examination(Tally()).judge.judge(baseline, Precision.FLOAT32, final=False)
        errors = [d.error for d in verdict.differences if d.slot.kind is Kind.OUTPUT]
        return not errors or max(errors) > USUAL_TOLERANCE

    def forget_mutants(self) -> None:
        """Frees the programs that were compiled for them."""
        self._mutated_ports.clear()

    @cached_property
    def _effects(self) -> Effects:
        drawing = dataclasses.replace(self.port, weights="drawn")
        reference = patched_reference(drawing, self.config, self.port.deviations, self._seed)
        return Effects(reference, input_spec(self.port, self.config), self._seed)

    @cached_property
    def _catalogues(self) -> list[Catalogue]:
        side = self._effects.reference.side
        catalogues = [Catalogue(side, case) for case, _ in itertools.islice(self._effects.cases(), 2)]
        if not catalogues:
            raise self._not_right("the reference raises on every input")
        return catalogues

    @contextlib.contextmanager
    def _mutated(self, edit: Edit) -> Iterator[Subject]:
        subject = copy.copy(self.subject)
        if edit.side is Side.PORT:
            subject.link = dataclasses.replace(subject.link, port=self._mutated_port(edit))
        with applied(subject.reference.side, [edit] if edit.side is Side.REFERENCE else []):
            yield subject

    def _mutated_port(self, edit: Edit) -> JaxSide:
        if edit not in self._mutated_ports:
            assert isinstance(self.subject.link.port, JaxSide)
            self._mutated_ports[edit] = self.subject.link.port.edited(edit.modules[0], edit.make)
        return self._mutated_ports[edit]

    def _not_right(self, why: str) -> NotRight:
        return NotRight(
            f"Mutants measure a port that passes, but with none, for the config {self.config!r}, {why}. "
            "Run the gate on it first."
        )
