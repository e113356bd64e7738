"""The ways in which a `Report` shows itself."""

from os import PathLike

from parity.core.report import Report
from parity.reporting import files
from parity.reporting.data import document_of
from parity.reporting.page import fragment
from parity.reporting.text import describe


def text(report: Report) -> str:
    return describe(report)


def html(report: Report) -> str:
    return fragment(document_of({"comparison": report}))


def save(report: Report, path: str | PathLike[str], name: str) -> None:
    files.save({name: report}, path)
