"""`parity verify`."""

from pathlib import Path
from typing import Annotated

import typer

from parity.cli.options import ReportFiles
from parity.core.installation import require_neuralforecast
from parity.core.words import printable
from parity.reporting.files import save


def verify(
    saved: Annotated[Path, typer.Argument(metavar="SAVED", help="A folder that NeuralForecast.save wrote.")],
    data: Annotated[Path, typer.Argument(metavar="DATA", help="A long or wide table, as CSV or Parquet.")],
    static: Annotated[Path | None, typer.Option(metavar="FILE", help="Static columns, if DATA lacks them.")] = None,
    cutoffs: Annotated[int, typer.Option(min=1, help="How many origins to forecast from, back from the end.")] = 10,
    step: Annotated[int | None, typer.Option(min=1, help="Steps between origins. By default, the horizon.")] = None,
    series: Annotated[int, typer.Option(min=1, help="The most series to forecast, evenly spread.")] = 32,
    date_format: Annotated[str | None, typer.Option(metavar="FORMAT", help="Such as %d/%m/%Y.")] = None,
    decimal: Annotated[str, typer.Option(metavar="MARK", help="The decimal mark of a CSV file.")] = ".",
    report_files: ReportFiles = None,
) -> None:
    """Run a trained model in neuralforecast and in chronax, on rolling windows of your own data."""
    require_neuralforecast("verify")
    from parity.verify.tables import read_table

    tables = [read_table(path, decimal=decimal) for path in (data, static) if path]

    from parity.verify import verification

    result = verification.verify(
        saved,
        *tables,
        cutoffs=cutoffs,
        step=step,
        series=series,
        date_format=date_format,
        say=lambda line: typer.echo(f"parity: {printable(line)}", err=True),
    )
    typer.echo(result)
    for path in report_files or ():
        save({model.name: model.report for model in result.models}, path, "neuralforecast")
    raise typer.Exit(result.status)
