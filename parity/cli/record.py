"""`parity record`."""

from pathlib import Path
from typing import Annotated

import typer

from parity.cases.profiles import PROFILES, Effort, parse_config
from parity.checks.discovery import full_name
from parity.cli.targets import named_declaration
from parity.core.words import count, printable


def record(
    file: Annotated[Path, typer.Argument(metavar="FILE", help="The .safetensors file to write.")],
    port: Annotated[str, typer.Option(metavar="FILE.py::NAME", help="The Port whose reference is recorded.")],
    profile: Annotated[str, typer.Option(metavar="quick|ci|deep", help="How many configs to record.")] = "ci",
    seed: Annotated[int | None, typer.Option(help="Fixes configs, weights and inputs.")] = None,
    config: Annotated[str | None, typer.Option(metavar="LITERAL", help="Record only this config.")] = None,
    force: Annotated[bool, typer.Option("--force", help="Replace FILE if it exists.")] = False,
) -> None:
    """Freeze a Port's reference, so that the port can be checked where that cannot be installed."""
    if profile not in PROFILES:
        raise ValueError(f"--profile must be one of {', '.join(PROFILES)}, got {profile!r}.")
    if file.suffix != ".safetensors":
        raise ValueError(f"A recording's name must end in .safetensors, got {str(file)!r}.")
    effort = Effort(PROFILES[profile], PROFILES[profile].seed(seed), parse_config(config))
    declaration, (source, _, label) = named_declaration(port), port.partition("::")

    from parity.checks import recording
    from parity.checks.declarations import Port

    if not isinstance(declaration, Port):
        raise ValueError(f"Only a Port has a reference to record, and {label} is a {type(declaration).__name__}.")
    parts = recording.record(declaration, full_name(Path(source), label), file, effort, overwrite=force).parts
    contents = f"{count(sum(len(part.answers) for part in parts), 'case')} at {count(len(parts), 'config')}"
    typer.echo(printable(f"Recorded {contents} in {file} ({file.stat().st_size / 1000:,.0f} kB)."))
