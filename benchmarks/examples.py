"""The time of each example's check, in a process of its own."""

import importlib.util
import sys
from collections.abc import Iterator
from pathlib import Path
from types import ModuleType

from benchmarks.processes import python
from benchmarks.tables import header, row
from benchmarks.timing import duration

FOLDER = Path(__file__).parents[1] / "examples"
NAMES = ("llama", "bert", "t5", "vit")


def run() -> Iterator[str]:
    yield header("Example", "Result", "Time, with imports")
    for name in NAMES:
        finished = python(str(FOLDER / f"{name}.py"))
        yield row(f"`{name}.py`", finished.output.splitlines()[0].partition(";")[0], duration(finished.seconds))


def load(file: Path) -> ModuleType:
    spec = importlib.util.spec_from_file_location(f"example_{file.stem}", file)
    assert spec
    assert spec.loader
    module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module
