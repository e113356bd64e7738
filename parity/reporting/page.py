"""One self-contained HTML page: no script, no outside file, and every value escaped."""

import functools
from typing import Any

from parity.core.words import count, place, printable
from parity.reporting import charts, table
from parity.reporting.data import Data


def page(document: Data) -> str:
    return _templates().get_template("page.html").render(document=document, standalone=True)


def fragment(document: Data) -> str:
    """The page's body, for a notebook. Its styles reach nothing outside it."""
    return _templates().get_template("run.html").render(document=document, standalone=False)


@functools.cache
def _templates() -> Any:
    import jinja2

    loader = jinja2.PackageLoader("parity.reporting")
    templates = jinja2.Environment(
        loader=loader, autoescape=True, trim_blocks=True, lstrip_blocks=True, undefined=jinja2.StrictUndefined
    )
    templates.globals |= {"charts": charts, "table": table, "count": count}
    templates.filters |= {"place": place, "printable": printable, "share": table.share}
    return templates
