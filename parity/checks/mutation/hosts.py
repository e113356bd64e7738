"""A host: a `Port` at one config, ready for mutants. It is built on first use, and compiled once for them all."""

import contextlib
import dataclasses
import itertools
from collections.abc import Hashable, Iterator
from functools import cached_property

from parity.cases.depths import THOROUGH, Check, Depth
from parity.checks.configured import PortAtConfig, input_spec, patched_reference
from parity.checks.declarations import Config, Port
from parity.checks.mutation.effects import Effects
from parity.core.backend import Ability, Backend
from parity.core.case import Case
from parity.core.errors import Refused
from parity.core.numerics import FLOAT32, FLOAT64, Numerics
from parity.core.report import Fault
from parity.core.runs import Kind
from parity.diagnosis.edits.catalogue import Catalogue
from parity.diagnosis.edits.edit import Edit, Flaw, Side, applied
from parity.diagnosis.edits.in_port import is_stabilising, port_edits
from parity.diagnosis.methods import IN_FULL
from parity.verdict.judge import Judge
from parity.verdict.session import Session

USUAL_TOLERANCE = 1e-4


class NotRight(ValueError):
    """The port fails with no mutant in it, so a failure with one says nothing."""


class Host:
    """`depth` is how deeply the gate checks this config, or `None` if the gate does not run it."""

    def __init__(self, port: Port, config: Config, seed: int, depth: Depth | None) -> None:
        self.port, self.config, self.depth, self._seed = port, config, depth, seed
        self._edits: dict[Side, dict[Hashable, Edit]] = {}
        self._mutated_ports: dict[Edit, Backend] = {}
        self._compared: dict[tuple[str, str, Numerics], set[str]] = {}

    @cached_property
    def built(self) -> PortAtConfig:
        session = Session(IN_FULL)
        if not (built := PortAtConfig.build(session, self.port, self.config, self._seed, self.depth or THOROUGH)):
            raise self._not_right(session.faults[0].message if session.faults else session.unchecked[0])
        return built

    @property
    def can_edit_port(self) -> bool:
        return Ability.EDITS in self.built.judge.sides.port.abilities

    def edits(self, side: Side) -> dict[Hashable, Edit]:
        """Those that fit here, by their identity. The other methods take one of these."""
        if side not in self._edits:
            if side is Side.REFERENCE:
                found = [edit for catalogue in self._catalogues for edit in catalogue.edits()]
            else:
                sides = self.built.judge.sides
                found = (
                    list(port_edits(sides.port.parts(), sides.reference.runner.module)) if self.can_edit_port else []
                )
            self._edits[side] = {edit.identity: edit for edit in found if not is_stabilising(edit)}
        return self._edits[side]

    def is_changed_by(self, edit: Edit) -> bool:
        if edit.side is Side.REFERENCE:
            return self._effects.in_reference(edit)
        numerics = FLOAT32 if edit.flaw is Flaw.VARIANCE_FORM else FLOAT64
        return self._effects.in_port(self.built.judge.sides.port, self._mutated_port(edit), numerics)

    def faults(self, edit: Edit) -> list[Fault]:
        """What the gate reports for this config, with the mutant in."""
        session = Session(IN_FULL)
        with self._mutated(edit) as judge:
            session.run(judge, self.built.trials())
            self.built.explore(session, shapes=self.depth is THOROUGH, judge=judge)
        return list(session.faults)

    def places(self, edit: Edit, fault: Fault) -> set[str]:
        """The modules that the gate may rightly name. It first makes sure that `fault` is the mutant's doing."""
        assert fault.case
        assert fault.numerics
        compared = self.control(fault.case, fault.numerics)
        return {place for catalogue in self._catalogues for place in catalogue.places(edit, compared)}

    def control(self, case: Case, numerics: Numerics) -> set[str]:
        """The layers that are compared in a case with no mutant. It has to pass."""
        key = case.probe + case.remark, case.mode, numerics
        if key not in self._compared:
            judge = self.built.judge.fork()
            try:
                verdict = judge.verdict(judge.expect(case), Check(numerics))
            except Refused as refusal:
                raise self._not_right(str(refusal)) from None
            if verdict.failed or verdict.unchecked:
                raise self._not_right(f"it does not pass in {numerics}, {case}")
            self._compared[key] = {d.slot.name for d in verdict.differences if d.slot.kind is Kind.LAYER}
        return self._compared[key]

    def usual_script_catches(self, edit: Edit) -> bool:
        """Default weights, one N(0, 1) input, eval mode, float32 and a fixed tolerance; but with draws replayed."""
        with self._mutated(edit) as judge:
            weights = judge.sides.reference.description.weights
            case = dataclasses.replace(self.built.case("normal", "eval", gradients=False), weights=weights)
            try:
                verdict = judge.verdict(judge.expect(case), Check(FLOAT32), final=False)
            except Refused:
                return True
        errors = [d.error for d in verdict.differences if d.slot.kind is Kind.OUTPUT]
        return not errors or max(errors) > USUAL_TOLERANCE

    def forget_mutants(self) -> None:
        """Frees the programs that were compiled for them."""
        self._mutated_ports.clear()

    @cached_property
    def _effects(self) -> Effects:
        reference = patched_reference(self.port, self.config, self.port.deviations, self._seed)
        return Effects(reference, input_spec(self.port, self.config), self._seed)

    @cached_property
    def _catalogues(self) -> list[Catalogue]:
        catalogues = [Catalogue(self._effects.runner, case) for case, _ in itertools.islice(self._effects.cases(), 2)]
        if not catalogues:
            raise self._not_right("the reference raises on every input")
        return catalogues

    @contextlib.contextmanager
    def _mutated(self, edit: Edit) -> Iterator[Judge]:
        judge = self.built.judge
        with applied(judge.sides.reference.runner, [edit] if edit.side is Side.REFERENCE else []):
            yield judge.fork(port=self._mutated_port(edit)) if edit.side is Side.PORT else judge.fork()

    def _mutated_port(self, edit: Edit) -> Backend:
        if edit not in self._mutated_ports:
            self._mutated_ports[edit] = self.built.judge.sides.port.edited(edit.modules[0], edit.make)
        return self._mutated_ports[edit]

    def _not_right(self, why: str) -> NotRight:
        return NotRight(
            f"Mutants measure a port that passes, but with none, for the config {self.config!r}, {why}. "
            "Run the gate on it first."
        )
