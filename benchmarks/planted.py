"""Plants faults in the source of the example ports, one at a time, and scores what `compare` reports."""

import tempfile
from collections.abc import Iterable, Iterator
from fnmatch import fnmatchcase
from pathlib import Path
from types import ModuleType
from typing import NamedTuple

import torch

import parity
from benchmarks.examples import FOLDER, NAMES, load
from benchmarks.faults import PLANTED, Planted
from benchmarks.more_faults import HELD_OUT
from benchmarks.tables import header, row
from benchmarks.usual import usual_script


class Score(NamedTuple):
    """A fault is `placed` if the first one reported is on its line or, for a converter's, names a tensor of its."""

    usual: bool
    caught: bool
    placed: bool
    single: bool
    explained: bool


def run() -> Iterator[str]:
    yield from table(PLANTED)
    yield ""
    yield from table(HELD_OUT)


def table(faults: Iterable[Planted]) -> Iterator[str]:
    scores = {fault: score(fault)[0] for fault in faults}
    titles = "The usual script catches", "`compare` catches", "Placed", "As one fault", "With a cause"
    yield header("Example", "Faults", *titles)
    for name in (*NAMES, "all"):
        own = [each for fault, each in scores.items() if name in (fault.example, "all")]
        yield row(name, len(own), *map(sum, zip(*own, strict=True)))
    yield ""
    yield from (f"- Misplaced: {fault.example}, {fault.name}" for fault, each in scores.items() if not each.placed)


def with_fault(fault: Planted, folder: Path) -> tuple[ModuleType, int]:
    """The example with the fault in it, and the number of the faulty line."""
    text = (FOLDER / f"{fault.example}.py").read_text()
    if text.count(fault.old) != 1:
        raise ValueError(
            f"{fault.old!r} must occur once in {fault.example}.py, and occurs {text.count(fault.old)} times."
        )
    file = folder / f"{fault.example}.py"
    file.write_text(text.replace(fault.old, fault.new))
    return load(file), text[: text.index(fault.old)].count("\n") + 1


def score(fault: Planted) -> tuple[Score, parity.Report]:
    with tempfile.TemporaryDirectory() as folder:
        example, line = with_fault(fault, Path(folder))
        usual = not usual_script(example)
        torch.manual_seed(0)
        report = example.check(example.tiny(), example.example())
    if not report.faults:
        return Score(usual, False, False, False, False), report
    first = report.faults[0]
    named = any(fnmatchcase(key, fault.tensor) for key in first.tensors)
    placed = named if fault.tensor else first.source == f"{fault.example}.py:{line}"
    return Score(usual, True, placed, len(report.faults) == 1, bool(first.cause)), report
