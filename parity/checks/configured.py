"""A declared `Port` at one config."""

import dataclasses
import functools
import inspect
import re
import zlib
from collections.abc import Iterator, Sequence
from typing import Any

import jax

from parity.backends.connecting import Builder
from parity.backends.torch.reference import LiveReference
from parity.cases.depths import AS_USED, LIGHT, THOROUGH, Check, Depth
from parity.cases.domains import check_names
from parity.cases.drawing import CaseSource
from parity.cases.informant import accepted
from parity.cases.inputs import Floats, floats, later_calls, plain_names
from parity.cases.probes import EXAMPLE, PROBES, draw_inputs
from parity.checks.declarations import Config, Declaration, Deviation, Port, Raises, Replay
from parity.checks.exploring import SEQUENCE_PROBES, Exploration
from parity.checks.judging import judge_for
from parity.checks.training.steps import STEPS, train
from parity.core.backend import Ability
from parity.core.case import Case, Inputs
from parity.core.errors import pass_on
from parity.core.isolation import isolated
from parity.core.numerics import FLOAT64
from parity.core.settings import Settings
from parity.verdict.judge import Judge
from parity.verdict.session import IfRefused, Session, Trial
from parity.verdict.sides import Strictness

_COPYING = {"clone", "alias", "detach", "view", "_unsafe_view"}  # all that dropout leaves behind in eval mode


def input_spec(declaration: Port | Raises, config: Config) -> Inputs:
    """`inputs` gives a list of arguments, just one, or a `parity.call`."""
    given = declaration.inputs(config)
    if not isinstance(given, Inputs):
        given = Inputs(tuple(given) if isinstance(given, list | tuple) and not _is_shape(given) else (given,), {})
    return _with_shapes(given)


def later_specs(port: Port, config: Config) -> list[Inputs]:
    return [_with_shapes(call) for call in later_calls(port.then(config))] if port.then else []


def builder_of(declaration: Port | Replay, config: Config) -> Builder:
    return Builder(functools.partial(declaration.port, config))


def settings_at(declaration: Declaration, config: Config) -> Settings:
    """The declaration's settings. A converter that needs a second argument gets the config."""
    settings = Settings(**{field.name: getattr(declaration, field.name) for field in dataclasses.fields(Settings)})
    if (convert := settings.convert) is None:
        return settings
    parameters = inspect.signature(convert).parameters.values()
    needed = [each for each in parameters if each.default is each.empty and each.kind is each.POSITIONAL_OR_KEYWORD]
    with_config = dataclasses.replace(settings, convert=lambda state: pass_on(convert, state, config))
    return with_config if len(needed) == 2 else settings


def _with_shapes(call: Inputs) -> Inputs:
    """A tuple of sizes stands for `floats` of that shape."""
    args, kwargs = jax.tree.map(
        lambda x: floats(*x) if _is_shape(x) else x, [[*call.args], call.kwargs], is_leaf=_is_shape
    )
    return Inputs(tuple(args), kwargs)


def _is_shape(value: Any) -> bool:
    return type(value) is tuple and bool(value) and all(type(size) is int for size in value)


def probes_for(spec: Inputs) -> list[str]:
    return list(PROBES) if any(isinstance(x, Floats) for x in jax.tree.leaves(spec)) else [EXAMPLE]


def case_seed(seed: int, probe: str, mode: str, config: Config) -> int:
    """The same whichever other cases run, and wherever a function in the config lies in memory."""
    return zlib.crc32(re.sub(" at 0x[0-9a-fA-F]+", "", f"{seed} {probe} {mode} {config!r}").encode())


def strictness_of(declaration: Declaration) -> Strictness:
    return Strictness(declared=True, allows_float32=getattr(declaration, "allow_float32", False))


def patched_module(port: Port, config: Config, deviations: Sequence[Deviation]) -> Any:
    module = port.reference(config)
    for deviation in deviations:
        deviation.patch(module, config)
    return module


def patched_reference(port: Port, config: Config, deviations: Sequence[Deviation], seed: int) -> LiveReference:
    with isolated(seed):
        example = draw_inputs(input_spec(port, config), "normal", seed)[0]
        return LiveReference(patched_module(port, config, deviations), port, example)


class PortAtConfig:
    """Both sides, built for `config`, with every deviation patched. At the depth `AS_USED`, it compiles as users do."""

    def __init__(self, port: Port, config: Config, seed: int, judge: Judge, depth: Depth) -> None:
        assert judge.sides.cases
        self.port, self.config, self.seed, self.judge = port, config, seed, judge
        self.spec = input_spec(port, config)
        self.probes = probes_for(self.spec)
        self._cases: CaseSource = judge.sides.cases
        self._later = later_specs(port, config)
        check_names(port.domains, plain_names(self.spec), list(judge.sides.reference.description.weights))
        if Ability.UNFUSED not in judge.sides.port.abilities:  # it is not compiled, so every check is cheap
            depth = THOROUGH
        elif len(port.modes) == 1 or not judge.sides.port.has_modes(self.spec):
            depth = dict.fromkeys(depth, depth["train"])
        elif depth is LIGHT and self._has_own_eval_code():
            depth = {**depth, "eval": (Check(FLOAT64),)}
        self._depth = depth

    def _has_own_eval_code(self) -> bool:
        """Whether the reference runs operators in eval mode that the gradients of train mode say nothing about."""
        live: Any = self.judge.sides.reference
        runs = [accepted(live, self.case(self.probes[0], mode, gradients=False)) for mode in ("eval", "train")]
        return bool(runs[0] and runs[1] and runs[0].operators - runs[1].operators - _COPYING)

    @classmethod
    def build(
        cls, session: Session, port: Port, config: Config, seed: int, depth: Depth = THOROUGH
    ) -> "PortAtConfig | None":
        """`None` if the two sides differ before anything runs. `session` is then told how."""
        reference, builder = patched_reference(port, config, port.deviations, seed), builder_of(port, config)
        specs = [input_spec(port, config), *later_specs(port, config)]
        calls = [draw_inputs(spec, "normal", seed)[0] for spec in specs]
        settings, as_used = settings_at(port, config), depth is AS_USED
        judge = judge_for(session, reference, builder, settings, strictness_of(port), calls, as_used=as_used)
        return cls(port, config, seed, judge, depth) if judge and not session.faults else None

    def case(self, probe: str, mode: str, *, gradients: bool = True) -> Case:
        seed = case_seed(self.seed, probe, mode, self.config)
        return self._cases.draw(self.spec, probe, mode, seed, gradients=gradients)

    def trials(self, probes: Sequence[str] = tuple(PROBES), checks: Sequence[Check] = ()) -> Iterator[Trial]:
        """Each of `probes` in each mode, with `checks` or else with those of the depth."""
        for probe in [probe for probe in self.probes if probe in probes] or self.probes:
            for mode in self.port.modes:
                case = self.case(probe, mode, gradients=any(check.gradients for check in self._depth[mode]))
                is_first = (probe, mode) == (self.probes[0], self.port.modes[0])
                yield Trial(case, checks or self._depth[mode], IfRefused.UNCHECKED if is_first else IfRefused.SET_ASIDE)

    def explore(self, session: Session, *, shapes: bool, judge: Judge | None = None) -> None:
        """Goes beyond the probes. Other `shapes` cost compilations, so they are not tried at every config."""
        live: Any = self.judge.sides.reference
        specs: dict[str, Inputs] = dict.fromkeys(self.port.modes, self.spec)
        seed = case_seed(self.seed, "", "", self.config)
        exploring = Exploration(session, judge or self.judge, live, self.port, specs, self._depth, seed)
        exploring.declared_sequence([self.spec, *self._later] if self._later else (), SEQUENCE_PROBES)
        exploring.values()
        if shapes:
            exploring.shapes()
        exploring.repeated_calls()
        exploring.search()

    def train(self, session: Session) -> None:
        def draw(mode: str, step: int) -> Case:
            return self._cases.draw(self.spec, self.probes[0], mode, self.seed * STEPS + step)

        train(session, self.judge, self.port, draw)
