"""`parity mutate`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

import typer

from parity.cli.targets import declarations_of, named_declaration, suite_files
from parity.core.report import Status

if TYPE_CHECKING:
    from parity.checks.declarations import Port


def mutate(
    models: Annotated[list[str] | None, typer.Argument(metavar="[MODEL...]")] = None,
    port: Annotated[list[str] | None, typer.Option(metavar="FILE.py::NAME", help="A Port of your own.")] = None,
    limit: Annotated[int, typer.Option(min=1, help="Mutants for each model, and for each --port.")] = 60,
    seed: Annotated[int, typer.Option(min=0, help="Chooses the mutants, configs and cases.")] = 0,
    side: Annotated[Literal["both", "reference", "port"], typer.Option(help="Where to plant them.")] = "both",
    kind: Annotated[
        str, typer.Option(metavar="WORD", help="Only the kinds whose names hold this, such as branch.")
    ] = "",
) -> None:
    """Plant faults in a suite's ports, and show which the gate catches. Exit status 1 if it misses one."""
    from parity.cases.profiles import Effort
    from parity.checks.mutation import planting
    from parity.checks.mutation.scores import status
    from parity.diagnosis.edits.edit import Flaw, Side
    from parity.reporting.mutants import summary

    if not (flaws := [flaw for flaw in Flaw if kind.lower() in flaw.lower()]):
        raise ValueError(f"No kind of mutant has {kind!r} in its name. The kinds are: {', '.join(Flaw)}.")
    files = suite_files(models or []) if models or not port else []
    suites = {target: {target.partition("::")[2]: _own(target)} for target in port or ()}
    for file in files:
        suites.setdefault(file.stem.split("_")[1], {}).update(_built_in(file))
    statuses = set()
    for name, ports in suites.items():
        mutants = []
        for mutant in planting.mutate(ports, limit, Effort(seed=seed), [s for s in Side if side in (s, "both")], flaws):
            mutants.append(mutant)
            typer.echo(f"{len(mutants)}. {mutant}", err=True)
        typer.echo("\n".join([name, *summary(mutants), ""]))
        statuses.add(status(mutants))
    raise typer.Exit(Status.of_all(statuses))


def _own(target: str) -> "Port":
    from parity.checks.declarations import Port

    if not isinstance(declaration := named_declaration(target), Port):
        raise ValueError(f"Mutants are planted in a parity.Port, but {target} is a {type(declaration).__name__}.")
    return declaration


def _built_in(file: Path) -> "dict[str, Port]":
    """The file's NNX ports. The others certify one torch reference against another."""
    from parity.checks.declarations import Port
    from parity.checks.mutation.planting import has_nnx_port

    ports = {name: found for name, found in declarations_of(file).items() if isinstance(found, Port)}
    absent = {name: port.requires for name, port in ports.items() if not port.available}
    for name, package in absent.items():
        typer.echo(f"Left out: {file.name}::{name}, which needs {package}.")
    return {f"{file.name}::{name}": port for name, port in ports.items() if name not in absent and has_nnx_port(port)}
