"""Named pairs of a faulty port and its right twin, and the assertions that go with them."""

from typing import Any, NamedTuple

import parity
from parity.core.report import Status
from tests.twins import normal, paths


class Kind(NamedTuple):
    """`port(wrong)` builds the faulty port or its twin. The faulty one has exactly one fault, at `where`."""

    reference: Any
    port: Any
    where: str = ""
    args: tuple = (normal(3, 4),)
    options: Any = None
    says: str = ""

    def compare(self, wrong):
        return parity.compare(self.reference(), self.port(wrong), *self.args, **self.options or {})


def assert_caught(kind):
    report = kind.compare(wrong=True)
    assert (report.status, paths(report)) == (Status.MISMATCH, [kind.where]), report
    assert kind.says in str(report)
    assert not report.unchecked, report
    return report


def assert_twin_passes(kind):
    report = kind.compare(wrong=False)
    assert report.ok, report
    return report


EVAL = {"modes": ["eval"], "vary_shapes": False}
TRAIN = {"modes": ["train"], "vary_shapes": False}
QUICK = {"modes": ["eval"], "probes": False}
