"""Makes recordings: of all that the gate would ask a reference, or of one case that failed."""

import importlib.metadata
import math
from collections.abc import Iterable
from pathlib import Path

import safetensors.numpy

from parity.atomic import replacing
from parity.baseline import Baseline
from parity.declarations import Config, Port
from parity.errors import summarize
from parity.examination import Reference
from parity.gate.checking import choose_configs
from parity.gate.profiles import Effort
from parity.gate.subjects import case_seed, input_spec, patched_reference, probes_for
from parity.isolation import isolated
from parity.progress import track
from parity.recordings import format2
from parity.recordings.model import Answers, Part, Recorded, Recording, RecordingError
from parity.recordings.reading import read
from parity.recordings.replaying import lookup_in, replay_parts
from parity.report import Report
from parity.reporting.text import place
from parity.runs import Case, Precision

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
    if not replay_parts(port, recording).faults:
        raise RecordingError("this fault shows only against the live reference.")
    with replacing(file) as draft:
        _write(port, recording, draft)


def _check_free(file: Path, overwrite: bool) -> None:
    if file.is_dir():
        raise RecordingError(f"A recording is one file, and {file} is a folder.")
    if file.exists() and not overwrite:
        raise RecordingError(f"{file} exists. To replace it, pass --force.")


def _write(port: Port, recording: Recording, file: Path) -> None:
    metadata, tensors = format2.dump(recording, upstream=port.oracle, torch=importlib.metadata.version("torch"))
    file.write_bytes(safetensors.numpy.save(tensors.arrays, metadata))
    read(file, lookup_in(port))  # so that no file is left that would be refused


def _part(port: Port, config: Config, seed: int, modes: Iterable[str], failing: Iterable[Case | None] = ()) -> Part:
    reference, spec = patched_reference(port, config, port.deviations, seed), input_spec(port, config)
    description, faults = reference.description()
    if faults:
        raise RecordingError(f"For the config {config!r}, {faults[0].message}.")
    reference.side.paths = set(description.layers)
    probes = probes_for(spec)
    probes = ([probe for probe in probes if probe in _COMPANIONS] or probes) if failing else probes
    cases = [case for case in failing if case]
    drawn = (reference.case(spec, p, mode, case_seed(seed, p, mode, config)) for mode in modes for p in probes)
    cases += [case for case in drawn if not cases or case.seed != cases[0].seed]
    baselines = []
    for case in cases:
        try:
            baselines.append(_freeze(port, reference, case))
        except Exception as error:
            if case is cases[0] or case.probe == probes[0]:
                raise RecordingError(f"For the config {config!r}, the reference raises {summarize(error)}") from error
    return Part(config, description, baselines)


def _freeze(port: Port, reference: Reference, case: Case) -> Recorded:
    live = Baseline.measure(reference.side, case)
    unexplained = dict.fromkeys(live.exact.tensors, math.inf)
    answers = Answers(
        {precision: live.rounding(unexplained, live.exact.selections, precision) for precision in Precision},
        [draw.certain or live.depends_on(number) for number, draw in enumerate(live.exact.draws)],
        live.rounded_constants(reference.side.state.trainable) if port.allow_float32 else [],
    )
    return Recorded(case, live.exact, live.rough, answers)
