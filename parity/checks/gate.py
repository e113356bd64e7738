"""Checks a declaration, and reports."""

import dataclasses

from chronax.transplant import matches
from parity.cases.configs import cover, draw_pool, shrink
from parity.cases.depths import AS_USED, LIGHT, THOROUGH, Check, Depth
from parity.cases.probes import PROBES
from parity.cases.profiles import Effort
from parity.checks.configured import PortAtConfig
from parity.checks.declarations import Config, Declaration, Port, Raises, Replay
from parity.checks.deviations import DeviationTests
from parity.checks.initialisation.checking import InitialValues
from parity.checks.precisions import default_precision_notes
from parity.checks.raising import check_raises
from parity.checks.replay import replay
from parity.core.errors import Refused, Unfit
from parity.core.isolation import fewer_collections, isolated
from parity.core.report import Report
from parity.diagnosis.methods import IN_FULL
from parity.verdict.session import Session, Trial

_FULL_SIZE_PROBES = ("normal",)


def check(declaration: Declaration, effort: Effort | None = None, *, name: str | None = None) -> Report:
    """What pytest does with a `Port`, a `Raises` or a `Replay`. A `Port`'s recordings must be of this `name`."""
    effort = effort or Effort()
    with isolated(effort.seed), fewer_collections():
        if isinstance(declaration, Replay):
            return replay(declaration, declaration.files)
        if isinstance(declaration, Raises):
            return check_raises(declaration, choose_configs(declaration, effort)[1])
        assert isinstance(declaration, Port)
        if declaration.recordings is None:
            return _check_port(declaration, effort)
        live = _check_port(declaration, effort) if declaration.available else None
        if live is not None and not live.ok:
            return live
        recorded = replay(declaration, declaration.recordings, name)
        return live if live is not None and recorded.ok else recorded


def choose_configs(declaration: Port | Raises, effort: Effort) -> tuple[list[Config], list[Config]]:
    """The pool that Hypothesis drew, and the configs to run. The drawn ones come first, since they can be shrunk."""
    if effort.only is not None:
        return [], [effort.only]
    pool = draw_pool(declaration.configs, effort.seed, effort.profile.pool)
    conditions = [deviation.shows for deviation in getattr(declaration, "deviations", ())]
    return pool, [*cover(pool, declaration.examples, conditions, effort.profile), *declaration.examples]


def depth_of(number: int, effort: Effort) -> Depth:
    """How deeply the config of this number is checked."""
    return THOROUGH if number < effort.profile.thorough_configs else LIGHT


def _check_port(port: Port, effort: Effort) -> Report:
    session = Session(IN_FULL)
    deviations, initial_values = DeviationTests(session, port), InitialValues(port, effort.seed)
    pool, configs = choose_configs(port, effort)
    if port.full_size is not None and effort.profile.full_size and effort.only is None:
        configs.append(port.full_size)
    for number, config in enumerate(configs):
        full_size = port.full_size is not None and config == port.full_size
        depth, was_clean = AS_USED if full_size else depth_of(number, effort), session.is_clean
        try:
            built = PortAtConfig.build(session, port, config, effort.seed, depth)
        except Unfit as error:
            session.cannot_check(str(error))
            continue
        if built:
            session.run(built.judge, built.trials(_FULL_SIZE_PROBES if full_size else tuple(PROBES)))
            if not full_size:
                built.explore(session, shapes=number < effort.profile.thorough_configs)
            if session.faults:
                return _smallest_failure(session, built, effort)
            if session.is_clean and not full_size:
                deviations.test(built)
            if not number:
                built.train(session)
                session.note(*default_precision_notes(built.judge, built.case(built.probes[0], port.modes[0])))
            initial_values.add(built)
        if session.faults:
            session.describe(config=config)
            return session.report()
        if was_clean and not session.is_clean:
            session.note(f"The first config that could not be checked is {config!r}.")
    if not configs:
        session.cannot_check("The strategy gives no config.")
    elif effort.only is None and session.is_clean:
        deviations.conclude([*pool, *port.examples], effort.seed)
    if session.is_clean and effort.only is None and effort.profile.covers:
        _check_reach(session, port)
    if session.is_clean:
        initial_values.check(session)
    return session.report()


def _check_reach(session: Session, port: Port) -> None:
    for each in session.coverage.unreached():
        if each.kind == "branch" and not each.reason and any(matches(each.file, glob) for glob in port.must_reach):
            session.cannot_check(
                f"{each}. Add an example that reaches it, or a comment `# unreachable: why` on its line."
            )


def _smallest_failure(session: Session, built: PortAtConfig, effort: Effort) -> Report:
    port, first = built.port, session.faults[0]
    if first.case is None or first.numerics is None or first.numerics.half:
        session.explain(built.judge)
        session.describe(config=built.config)
        return session.report()
    probe, mode = first.case.probe, first.case.mode
    failing = Check(dataclasses.replace(first.numerics, standard=first.numerics.precision))
    gradients = not first.difference or first.difference.slot.kind.is_gradient

    def fails(config: Config) -> bool:
        try:
            smaller = PortAtConfig.build(Session(IN_FULL), port, config, effort.seed)
            expected = smaller and smaller.judge.expect(smaller.case(probe, mode, gradients=gradients))
        except Refused:
            return False
        return bool(smaller and expected and smaller.judge.verdict(expected, failing).failed)

    if effort.shrink and effort.only is None and not first.case.remark:  # a variation is tied to its config
        again = Session(IN_FULL)
        smallest = PortAtConfig.build(again, port, shrink(port.configs, effort.seed, built.config, fails), effort.seed)
        if smallest and again.run(smallest.judge, [Trial(smallest.case(probe, mode), [failing])]) and again.faults:
            built, session = smallest, again
    session.describe(config=built.config)
    session.explain(built.judge)
    DeviationTests(session, port).look_for_harm(built, built.case(probe, mode), failing)
    return session.report()
