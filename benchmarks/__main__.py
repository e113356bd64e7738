"""`python -m benchmarks [SECTION...]`. A section is a module whose `run()` yields Markdown, a line at a time."""

import importlib
import os
import platform
from importlib.metadata import version
from typing import Annotated

import psutil
import typer

from benchmarks.level import restart_levelled

SECTIONS = ("informer", "models", "predict", "memory", "scaling", "products", "gate", "harness", "saved")
SECTIONS += ("reruns", "startup", "tricks")
SECTIONS += ("examples", "planted", "checkpoints", "footprint", "gpu")


def main(sections: Annotated[list[str] | None, typer.Argument(help=f"Any of {', '.join(SECTIONS)}.")] = None) -> None:
    """Prints the tables of docs/performance.md: the sections named, or all. Run it on an idle machine."""
    if unknown := [name for name in sections or () if name not in SECTIONS]:
        raise typer.BadParameter(f"there is no section {unknown[0]!r}. Choose from {', '.join(SECTIONS)}.")
    packages = ", ".join(f"{name} {version(name)}" for name in ("jax", "flax", "torch", "neuralforecast"))
    print(f"{os.cpu_count()} cores ({platform.machine()}), load {psutil.getloadavg()[0]:.2f}; {packages}")
    for name in sections or SECTIONS:
        print(f"\n## {name}\n", flush=True)
        for line in importlib.import_module(f"benchmarks.{name}").run():
            print(line, flush=True)


if __name__ == "__main__":
    restart_levelled()
    typer.run(main)
