"""Checks a declaration, and reports."""

from parity.baseline import Baseline
from parity.causes import explain
from parity.declarations import Config, Declaration, Port, Raises, Replay
from parity.errors import summarize
from parity.examination import Reference
from parity.gate.depths import AS_USED, LIGHT, THOROUGH, Depth
from parity.gate.deviations import Claims
from parity.gate.profiles import Effort
from parity.gate.sampling import cover, draw_pool, shrink
from parity.gate.subjects import Subject, input_spec
from parity.initialisation.checking import Initialisation
from parity.isolation import fewer_collections, isolated
from parity.probes import PROBES
from parity.recordings.replaying import replay
from parity.report import Fault, Report
from parity.runs import Precision
from parity.tally import Tally

_FULL_SIZE_PROBES = ("normal",)


def check(declaration: Declaration, effort: Effort | None = None, *, name: str | None = None) -> Report:
    """What pytest does with a `Port`, a `Raises` or a `Replay`. A `Port`'s recordings must be of this `name`."""
    effort = effort or Effort()
    with isolated(effort.seed), fewer_collections():
        if isinstance(declaration, Replay):
            return replay(declaration, declaration.files)
        if isinstance(declaration, Raises):
            return _check_raises(declaration, effort)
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
    pool = draw_pool(declaration.configs, effort.seed)
    conditions = [deviation.shows for deviation in getattr(declaration, "deviations", ())]
    return pool, [*cover(pool, declaration.examples, conditions, effort.profile), *declaration.examples]


def depth_of(number: int, effort: Effort) -> Depth:
    """How deeply the config of this number is checked."""
    return THOROUGH if number < effort.profile.thorough_configs else LIGHT


def _check_port(port: Port, effort: Effort) -> Report:
    tally = Tally()
    report, claims = tally.report, Claims(port, tally)
    initialisation = Initialisation(port, effort.seed)
    pool, configs = choose_configs(port, effort)
    if port.full_size is not None and effort.profile.full_size and effort.only is None:
        configs.append(port.full_size)
    for number, config in enumerate(configs):
        full_size = port.full_size is not None and config == port.full_size
        depth = AS_USED if full_size else depth_of(number, effort)
        subject = Subject(port, config, effort.seed, depth)
        subject.examine(tally, subject.cases(_FULL_SIZE_PROBES if full_size else list(PROBES)))
        if report.faults:
            return _smallest_failure(subject, tally, effort)
        tally.never_called(subject.reference.uncalled(tally.called))
        if not (full_size or report.unchecked):
            claims.test(subject)
        if not number:
            subject.train(tally)
        initialisation.add(subject)
        if report.faults:
            report.config = config
            return tally.close()
    if not configs:
        report.unchecked.append("The strategy gives no config.")
    elif effort.only is None and not report.unchecked:
        claims.conclude([*pool, *port.examples], effort.seed)
    if not (report.faults or report.unchecked):
        initialisation.check(report)
    return tally.close()


def _smallest_failure(subject: Subject, tally: Tally, effort: Effort) -> Report:
    port, first = subject.port, tally.report.faults[0]
    tally.report.config = subject.config
    if first.case is None or first.precision is None:
        return tally.close()
    probe, mode, precision = first.case.probe, first.case.mode, first.precision
    gradients = not first.difference or first.difference.slot.kind.is_gradient

    def fails(config: Config) -> bool:
        smaller = Subject(port, config, effort.seed)
        baseline = smaller.reference.answer(smaller.case(probe, mode, gradients=gradients))
        if not (smaller.link.port and isinstance(baseline, Baseline)):
            return False
        return smaller.examination(Tally()).verdict(baseline, precision).failed

    if effort.shrink and effort.only is None:
        smallest = Subject(port, shrink(port.configs, effort.seed, subject.config, fails), effort.seed)
        again = Tally()
        smallest.examine(again, iter([smallest.case(probe, mode)]), [precision])
        if again.report.faults:
            subject, tally = smallest, again
    tally.report.config = subject.config
    explain(tally.report.faults, subject.reference, subject.examination(tally))
    Claims(port, tally).explain(subject, subject.case(probe, mode), precision)
    return tally.close()


def _check_raises(claim: Raises, effort: Effort) -> Report:
    report = Report()
    for config in choose_configs(claim, effort)[1]:
        spec = input_spec(claim, config)
        try:
            reference = Reference(claim.reference(config), claim)
            reference.side.run(reference.case(spec, "normal", claim.modes[0], 0, gradients=False), Precision.FLOAT32)
            outcome = "it raises nothing"
        except claim.error:
            report.judged += 1
            continue
        except Exception as error:
            outcome = f"it raises {summarize(error)}"
        report.faults.append(Fault("", f"the claim that the reference fails ({claim.reason}) is stale: {outcome}"))
        report.config = config
        break
    return report
