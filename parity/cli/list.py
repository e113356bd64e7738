"""`parity list`."""

from typing import Annotated

import typer

from parity.checks.discovery import SUITES
from parity.cli.targets import declarations_of, suite_files
from parity.reporting.grids import markdown_grid, plain_grid
from parity.suites.catalogue import MODELS


def list_models(markdown: Annotated[bool, typer.Option("--markdown", help="Print a Markdown table.")] = False) -> None:
    """Show each of neuralforecast's models as ported or not, with the ways in which its port differs on purpose."""
    ported = {model: _deviations(model) for model in MODELS if (SUITES / f"test_{model.lower()}.py").is_file()}
    if markdown:
        cells = {model: "<br>".join(f"**{name}**: {why}" for name, why in own.items()) for model, own in ported.items()}
        rows = [(model, "yes" if model in ported else "no", cells.get(model, "")) for model in MODELS]
        return typer.echo("\n".join(markdown_grid(("Model", "Ported", "Deviations"), rows)))
    rows = [(model, "ported" if model in ported else "not ported", "") for model in MODELS]
    for model, line in zip(MODELS, plain_grid(("", "", ""), rows), strict=True):
        typer.echo(line)
        for name, reason in ported.get(model, {}).items():
            typer.echo(f"    deviation, {name}: {reason}")
    typer.echo(f"{len(ported)} of {len(MODELS)} are ported. `parity new MODEL` starts another.")


def _deviations(model: str) -> dict[str, str]:
    """The reason for each deviation from neuralforecast that the model's suites declare."""
    return {
        deviation.name: deviation.reason
        for file in suite_files([model])
        for declaration in declarations_of(file).values()
        if declaration.oracle == "neuralforecast"
        for deviation in getattr(declaration, "deviations", ())
    }
