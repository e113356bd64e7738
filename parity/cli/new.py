"""`parity new`."""

import ast
import shlex
from pathlib import Path
from typing import Annotated, Any

import typer

from parity.core.installation import require_neuralforecast
from parity.suites.catalogue import NOT_NETWORKS, model_named


def new(
    model: Annotated[str, typer.Argument(metavar="MODEL", help="A neuralforecast model, as `parity list` names it.")],
    directory: Annotated[Path, typer.Option(help="Where to write the two files.")] = Path(),
    option: Annotated[
        list[str] | None, typer.Option(metavar="NAME=VALUE", help="Replaces a default, as in futr_exog_size=2.")
    ] = None,
) -> None:
    """Start a port: write an NNX skeleton of a neuralforecast model, and its suite."""
    name, options = model_named(model), dict(map(_parse, option or ()))
    module = f"{name.lower()}_port"
    files = directory / f"{module}.py", directory / f"test_{module}.py"
    if name in NOT_NETWORKS:
        raise ValueError(f"There is nothing to port in {name}: {NOT_NETWORKS[name]}.")
    if taken := [str(file) for file in files if file.exists() or file.is_symlink()]:
        raise ValueError(f"Nothing was written, so as to keep {' and '.join(taken)}. Choose another --directory.")
    require_neuralforecast("new")
    from parity.porting.starting import sources

    texts = sources(name, module, options)
    directory.mkdir(parents=True, exist_ok=True)
    for file, text in zip(files, texts, strict=True):
        with file.open("x", encoding="utf-8") as stream:
            stream.write(text)
        typer.echo(f"Wrote {file}")
    typer.echo(f"Write each __call__, from the top down. To see what remains: pytest {shlex.quote(str(files[1]))}")


def _parse(option: str) -> tuple[str, Any]:
    name, equals, value = option.partition("=")
    if not (equals and name.isidentifier()):
        raise ValueError(f"An option is NAME=VALUE, as in futr_exog_size=2, got {option!r}.")
    try:
        return name, ast.literal_eval(value)
    except (ValueError, SyntaxError):
        return name, value
