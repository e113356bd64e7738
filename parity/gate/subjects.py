"""A `Port` at one config."""

import functools
import re
import zlib
from collections.abc import Iterator, Sequence
from typing import Any

import jax

from parity.baseline import Baseline
from parity.declarations import Config, Deviation, Port, Raises
from parity.examination import Examination, Reference
from parity.gate.depths import AS_USED, THOROUGH, Depth
from parity.inputs import Floats, floats
from parity.isolation import isolated
from parity.jax_side.runner import JaxSide
from parity.probes import EXAMPLE, PROBES
from parity.runs import Case, Inputs, Precision
from parity.tally import Tally
from parity.training.steps import STEPS, train


def input_spec(declaration: Port | Raises, config: Config) -> Inputs:
    """`inputs` gives a list of arguments or just one. A tuple of sizes stands for `floats` of that shape."""

    def is_shape(value: Any) -> bool:
        return type(value) is tuple and bool(value) and all(type(size) is int for size in value)

    given = jax.tree.map(lambda x: floats(*x) if is_shape(x) else x, declaration.inputs(config), is_leaf=is_shape)
    return Inputs(tuple(given) if isinstance(given, list | tuple) else (given,), {})


def probes_for(spec: Inputs) -> list[str]:
    return list(PROBES) if any(isinstance(x, Floats) for x in jax.tree.leaves(spec)) else [EXAMPLE]


def case_seed(seed: int, probe: str, mode: str, config: Config) -> int:
    """The same whichever other cases run, and wherever a function in the config lies in memory."""
    return zlib.crc32(re.sub(" at 0x[0-9a-fA-F]+", "", f"{seed} {probe} {mode} {config!r}").encode())


def patched_module(port: Port, config: Config, deviations: Sequence[Deviation]) -> Any:
    module = port.reference(config)
    for deviation in deviations:
        deviation.patch(module, config)
    return module


def patched_reference(port: Port, config: Config, deviations: Sequence[Deviation], seed: int) -> Reference:
    with isolated(seed):
        module = patched_module(port, config, deviations)
    return Reference(module, port)


class Subject:
    """Both sides, built for `config`, with every deviation patched. At the depth `AS_USED`, it compiles as users do."""

    def __init__(self, port: Port, config: Config, seed: int, depth: Depth = THOROUGH) -> None:
        self.port, self.config, self.seed = port, config, seed
        self.spec = input_spec(port, config)
        self.reference = patched_reference(port, config, port.deviations, seed)
        builder = functools.partial(port.port, config)
        self.link = self.reference.link(builder, optimise=depth is AS_USED, widens=port.allow_float32)
        side = self.link.port
        if not isinstance(side, JaxSide):
            depth = THOROUGH
        elif len(port.modes) == 1 or not side.has_modes(self.spec):
            depth = dict.fromkeys(depth, depth["train"])
        self._depth = depth
        self.probes = probes_for(self.spec)

    def case(self, probe: str, mode: str, *, gradients: bool = True) -> Case:
        seed = case_seed(self.seed, probe, mode, self.config)
        return self.reference.case(self.spec, probe, mode, seed, gradients=gradients)

    def cases(self, probes: Sequence[str]) -> Iterator[Case]:
        wanted = [probe for probe in self.probes if probe in probes] or self.probes
        return (
            self.case(probe, mode, gradients=bool(self._depth[mode].gradients))
            for probe in wanted
            for mode in self.port.modes
        )

    def examination(self, tally: Tally) -> Examination:
        return Examination(self.link, tally, strict=not self.port.allow_float32)

    def train(self, tally: Tally) -> None:
        def draw(mode: str, step: int) -> Case:
            return self.reference.case(self.spec, self.probes[0], mode, self.seed * STEPS + step)

        train(self.examination(tally), self.reference, self.port, draw)

    def examine(self, tally: Tally, cases: Iterator[Case], precisions: Sequence[Precision] = ()) -> None:
        """Judges `cases` until one fails: in `precisions`, or else in those of the depth."""
        report = tally.report
        report.faults += self.link.faults
        if report.faults:
            tally.note(self.link.hints)
            return
        examination = self.examination(tally)
        for case in cases:
            baseline = self.reference.answer(case)
            if isinstance(baseline, Baseline):
                checks = self._depth[case.mode]
                examination.examine(baseline, precisions or checks.values, precisions or checks.gradients)
            elif case.probe == self.probes[0] and case.mode == self.port.modes[0]:
                report.unchecked.append(f"For the config {self.config!r}, {baseline}")
                return
            else:
                tally.refuse(case, baseline, counts=True)
            if report.faults:
                return
