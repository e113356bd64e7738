"""`parity verify`."""

import runpy
import sys
from pathlib import Path
from typing import Annotated

import typer

from parity.cli.options import ReportFiles
from parity.core.installation import require_neuralforecast
from parity.core.words import printable
from parity.reporting.files import save

_PORT = "Your own port, named as the model that it stands for. Repeatable."
_REFERENCE = "Your own torch model, if the folder holds one. Repeatable."


def verify(
    saved: Annotated[Path, typer.Argument(metavar="SAVED", help="A folder that NeuralForecast.save wrote.")],
    data: Annotated[Path, typer.Argument(metavar="DATA", help="A long or wide table, as CSV or Parquet.")],
    static: Annotated[Path | None, typer.Option(metavar="FILE", help="Static columns, if DATA lacks them.")] = None,
    cutoffs: Annotated[int, typer.Option(min=1, help="How many origins to forecast from, back from the end.")] = 10,
    step: Annotated[int | None, typer.Option(min=1, help="Steps between origins. By default, the horizon.")] = None,
    series: Annotated[int, typer.Option(min=1, help="The most series to forecast, evenly spread.")] = 32,
    date_format: Annotated[str | None, typer.Option(metavar="FORMAT", help="Such as %d/%m/%Y.")] = None,
    decimal: Annotated[str, typer.Option(metavar="MARK", help="The decimal mark of a CSV file.")] = ".",
    model: Annotated[list[str] | None, typer.Option(metavar="NAME", help="Check only this one. Repeatable.")] = None,
    port: Annotated[list[str] | None, typer.Option(metavar="FILE.py::CLASS", help=_PORT)] = None,
    reference: Annotated[list[str] | None, typer.Option(metavar="FILE.py::CLASS", help=_REFERENCE)] = None,
    release: Annotated[str | None, typer.Option(metavar="VERSION", help="Of neuralforecast, if migrated.")] = None,
    report_files: ReportFiles = None,
) -> None:
    """Run a trained model in neuralforecast and in chronax, on rolling windows of your own data."""
    require_neuralforecast("verify")
    from parity.verify.files import read_table

    tables = [read_table(path) for path in (data, static) if path]

    from parity.verify import verification

    result = verification.verify(
        saved,
        *tables,
        cutoffs=cutoffs,
        step=step,
        series=series,
        date_format=date_format,
        decimal=decimal,
        models=model,
        ports=_classes(port or []),
        references=_classes(reference or []),
        release=release,
        say=lambda line: typer.echo(f"parity: {printable(line)}", err=True),
    )
    typer.echo(result)
    for path in report_files or ():
        save({each.name: each.report for each in result.models}, path, "neuralforecast")
    raise typer.Exit(result.status)


def _classes(targets: list[str]) -> dict[str, type]:
    """The classes at each `file.py::Class`, by name. A file is run as a script is, but not as `__main__`."""
    found = {}
    for target in targets:
        file, _, name = target.partition("::")
        if not name or not Path(file).is_file():
            raise ValueError(f"A class is named as file.py::Class, with a file that exists, got {target!r}.")
        sys.path.insert(0, str(Path(file).resolve().parent))
        if not isinstance(value := runpy.run_path(file).get(name), type):
            raise ValueError(f"{file} has no class {name!r}.")
        found[name] = value
    return found
