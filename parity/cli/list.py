"""`parity list`."""

from typing import Annotated

import typer

from parity.cli.targets import SUITES, declarations_of, suite_files
from parity.suites.catalogue import MODELS


def list_models(markdown: Annotated[bool, typer.Option("--markdown", help="Print a Markdown table.")] = False) -> None:
    """Show each of neuralforecast's models as ported or not, with the ways in which its port differs on purpose."""
    ported = {model: _deviations(model) for model in MODELS if (SUITES / f"test_{model.lower()}.py").is_file()}
    if markdown:
        typer.echo("| Model | Ported | Deviations |\n|---|---|---|")
    for model in MODELS:
        reasons = ported.get(model, {}).items()
        if markdown:
            cell = "<br>".join(f"**{name}**: {reason}" for name, reason in reasons).replace("|", r"\|")
            typer.echo(f"| {model} | {'yes' if model in ported else 'no'} | {cell} |")
        else:
            typer.echo(f"{model:{max(map(len, MODELS))}}  {'ported' if model in ported else 'not ported'}")
            for name, reason in reasons:
                typer.echo(f"    deviation, {name}: {reason}")
    if not markdown:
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
