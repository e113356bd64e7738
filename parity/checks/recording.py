"""Makes recordings: of all that the gate would ask a reference, or of one case that failed."""

import dataclasses
import importlib.metadata
import itertools
import math
from collections.abc import Iterable, Iterator
from pathlib import Path

import safetensors.numpy

from parity.backends.recorded import manifest
from parity.backends.recorded.model import Foresight, RecordedExpected, RecordedReference, Recording, RecordingError
from parity.backends.recorded.reading import read
from parity.backends.torch.reference import LiveReference
from parity.cases.drawing import CaseSource
from parity.cases.probes import is_plain
from parity.cases.profiles import Effort
from parity.cases.rounding import Rounding
from parity.cases.shapes import PAST_WHOLE_NUMBERS, Shapes
from parity.checks.configured import case_seed, input_spec, later_specs, patched_reference, probes_for
from parity.checks.declarations import Config, Port
from parity.checks.exploring import SEQUENCE_PROBES
from parity.checks.gate import choose_configs
from parity.checks.precisions import half_of
from parity.checks.replay import lookup_in, replay_unsaved
from parity.core.case import Case
from parity.core.errors import Refused
from parity.core.files import replacing
from parity.core.isolation import isolated
from parity.core.numerics import BOTH, Half
from parity.core.progress import track
from parity.core.report import Report
from parity.core.words import place

# Plain cases that go with a failing one. That may lie on a kink, where a mended port can be neither faulted nor passed.
_COMPANIONS = ("normal", "wide")


def record(port: Port, name: str, file: Path, effort: Effort, *, overwrite: bool = False) -> Recording:
    """Freezes the reference, with its deviations patched, at the configs of `effort`. The port is never built."""
    _check_free(file, overwrite)
    if not port.available:
        raise RecordingError(f"Recording needs the reference, and {port.requires} is not installed.")
    with isolated(effort.seed):
        configs = choose_configs(port, effort)[1]
        if not configs:
            raise RecordingError("The strategy gives no config, so there is nothing to record.")
        parts = [_part(port, config, effort.seed, port.modes) for config in track(configs, "configs")]
    recording = Recording(name, parts, [deviation.name for deviation in port.deviations])
    with replacing(file) as draft:
        _write(port, recording, draft)
        _check_free(file, overwrite)
    return recording


def save_failure(port: Port, name: str, file: Path, report: Report, seed: int) -> None:
    """Saves the case of the report's first fault, and proves that a replay of it fails."""
    fault = report.faults[0]
    finding = f"{place(fault.path)}: {fault.message}" + (f"; cause: {fault.cause}" if fault.cause else "")
    with isolated(seed):
        part = _part(port, report.config, seed, [fault.case.mode] if fault.case else port.modes, [fault.case])
    recording = Recording(name, [part], [deviation.name for deviation in port.deviations], finding)
    if not replay_unsaved(port, recording).faults:
        raise RecordingError("this fault shows only against the live reference.")
    with replacing(file) as draft:
        _write(port, recording, draft)


def _check_free(file: Path, overwrite: bool) -> None:
    if file.is_dir():
        raise RecordingError(f"A recording is one file, and {file} is a folder.")
    if file.exists() and not overwrite:
        raise RecordingError(f"{file} exists. To replace it, pass --force.")


def _write(port: Port, recording: Recording, file: Path) -> None:
    metadata, tensors = manifest.dump(recording, upstream=port.oracle, torch=importlib.metadata.version("torch"))
    file.write_bytes(safetensors.numpy.save(tensors.arrays, metadata))
    read(file, lookup_in(port))  # so that no file is left that would be refused


def _part(
    port: Port, config: Config, seed: int, modes: Iterable[str], failing: Iterable[Case | None] = ()
) -> RecordedReference:
    reference, spec = patched_reference(port, config, port.deviations, seed), input_spec(port, config)
    if reference.faults:
        raise RecordingError(f"For the config {config!r}, {reference.faults[0].message}.")
    probes, source = probes_for(spec), CaseSource(reference.description, port, (), later_specs(port, config))
    probes = ([probe for probe in probes if probe in _COMPANIONS] or probes) if failing else probes
    cases = [case for case in failing if case]
    drawn = (source.draw(spec, p, mode, case_seed(seed, p, mode, config)) for mode in modes for p in probes)
    cases += [case for case in drawn if not cases or case.seed != cases[0].seed]
    half = half_of(reference, port, [source.draw(spec, probes[0], mode, seed) for mode in port.modes])
    cases += [] if failing else _beyond_probes(port, config, reference, source, half, seed)
    rounding = Rounding(half.precision if half and half.weights else None, reference.description, (), half)
    answers, typed = [], set[str]()
    for case in cases:
        try:
            is_typed = is_plain(case) and case.mode not in typed
            answers.append(_freeze(port, reference, rounding.of(case), half, is_typed))
            typed.update([case.mode] * is_typed)
        except Refused as refusal:
            if case is cases[0] or case.probe == probes[0]:
                raise RecordingError(f"For the config {config!r}, {refusal}") from refusal
    return RecordedReference(config, reference.description, answers, half)


def _beyond_probes(
    port: Port, config: Config, reference: LiveReference, source: CaseSource, half: Half | None, seed: int
) -> Iterator[Case]:
    """The declared sequence of calls; and for half precision, an input past the whole numbers that the type holds."""
    spec, later = input_spec(port, config), later_specs(port, config)
    for number, (mode, probe) in enumerate(itertools.product(port.modes, SEQUENCE_PROBES) if later else ()):
        case = source.sequence([spec, *later], probe, mode, case_seed(seed, "", "", config) + number)
        yield dataclasses.replace(case, remark=f"over {len(case.calls)} calls")
    if half and port.vary_shapes:
        shapes = Shapes(reference, source, spec, port.modes[0], None if port.vary_shapes is True else port.vary_shapes)
        for longer, length in shapes.past(PAST_WHOLE_NUMBERS[half.precision]):
            case = source.draw(longer, "normal", port.modes[0], seed, gradients=False)
            yield dataclasses.replace(case, remark=f"at a length of {length}")


def _freeze(port: Port, reference: LiveReference, case: Case, half: Half | None, is_typed: bool) -> RecordedExpected:
    """A case that `is_typed` also says in which type the reference holds each value."""
    live = reference.expect(case, reference.description.layers)
    if why := live.unsteadiness() or (is_plain(case) and live.drift()):
        raise RecordingError(why)
    unexplained = dict.fromkeys(live.exact.tensors, math.inf)
    errors = (live.errors_in(half, nearby=nearby) for nearby in (False, True) if half)
    foresight = Foresight(
        {each.precision: live.rounding(unexplained, live.exact.selections, each.precision) for each in BOTH},
        [draw.certain or live.depends_on(number) for number, draw in enumerate(live.exact.draws)],
        live.rounded_constants(reference.description.trainable) if port.allow_float32 else [],
        [each for each in errors if each is not None],
        live.held_in(half) if half and is_typed else [],
    )
    return RecordedExpected(live.case, live.exact, live.rough, foresight, live.unjudged)
