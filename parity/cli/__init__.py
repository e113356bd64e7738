"""The `parity` command: one module a subcommand, each importing what it needs only when it runs."""

import typer

from parity.cli.check import check
from parity.cli.list import list_models
from parity.cli.mutate import mutate
from parity.cli.new import new
from parity.cli.record import record
from parity.cli.replay import replay
from parity.cli.verify import verify
from parity.core.installation import check_installation
from parity.core.report import Status

app = typer.Typer(
    help="Checks that a JAX port computes what its torch original computes.\n\n"
    "Exit status: 0 parity, 1 mismatch, 2 could not check.",
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
app.command(context_settings={"ignore_unknown_options": True})(check)
app.command("list")(list_models)
app.command()(mutate)
app.command()(new)
app.command()(record)
app.command()(replay)
app.command()(verify)


def main() -> None:
    try:
        check_installation()
        app()
    except Exception as error:
        if not isinstance(error, ImportError | OSError | ValueError):
            import traceback

            traceback.print_exc()
        typer.echo(f"Error: {error}", err=True)
        raise SystemExit(Status.UNCHECKED) from None
