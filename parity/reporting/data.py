"""Reports as plain data. The JSON file holds this, xdist's workers send it, and every table and page shows it."""

import dataclasses
import importlib.metadata
import math
from collections.abc import Mapping, Sequence
from typing import Any

from parity.core.report import Fault, Report, Status
from parity.reporting import text

Data = dict[str, Any]
RESULTS = {Status.PARITY: "parity", Status.MISMATCH: "MISMATCH", Status.UNCHECKED: "could not check"}
LEFT_OUT, RAISES, EXPECTED_FAILURE = "left out", "reference raises", "fails as marked"
_PACKAGES = ("chronax-parity", "torch", "jax", "flax", "neuralforecast")


def document(entries: Sequence[Data], status: Status, remarks: Sequence[str] = (), **run: Any) -> Data:
    """A whole run. `run` is what it takes to repeat it, such as its profile and seed."""
    versions = {name: found.version for name in _PACKAGES for found in importlib.metadata.distributions(name=name)}
    heading = {"format": 1, "status": int(status), "result": RESULTS[status], "run": run, "versions": versions}
    return heading | {"remarks": list(remarks), "reports": list(entries)}


def document_of(reports: Mapping[str, Report], oracle: str = "torch") -> Data:
    entries = [entry(name, oracle, report) for name, report in reports.items()]
    return document(entries, Status.of_all(report.status for report in reports.values()))


def entry(name: str, oracle: str, report: Report) -> Data:
    """Each field of `report`, with its verdict and its text."""
    fields = {field.name: getattr(report, field.name) for field in dataclasses.fields(report)}
    fields["faults"] = [_fault(fault, pictured=not number) for number, fault in enumerate(report.faults)]
    fields["config"] = None if report.config is None else repr(report.config)
    result = RAISES if report.ok and report.raises else RESULTS[report.status]
    verdict = {"status": int(report.status), "result": result, "first_divergence": report.first_divergence}
    words = {"headline": text.headline(report), "remarks": list(text.remarks(report)), "text": str(report)}
    return _plain({"name": name, "oracle": oracle} | verdict | fields | words)


def _fault(fault: Fault, *, pictured: bool) -> Data:
    data = {field.name: getattr(fault, field.name) for field in dataclasses.fields(fault) if field.repr}
    if not (found := fault.difference):
        return data | {"difference": None}
    from parity.reporting.heat import heat_map

    sizes = {"shape": found.expected.shape, "error": found.error, "allowance": found.allowance, "scale": found.scale}
    heat = heat_map(found) if pictured else None
    return data | {"difference": {"tensor": str(found.slot), "text": str(found)} | sizes | {"heat": heat}}


def _plain(value: Any) -> Any:
    """Only what strict JSON holds. A number that is not finite becomes `None`."""
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        value = vars(value)
    if hasattr(value, "tolist"):
        value = value.tolist()
    if isinstance(value, Mapping):
        return {_plain(str(key)): _plain(inner) for key, inner in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(inner) for inner in value]
    if isinstance(value, float):
        return value if math.isfinite(value) else None
    if value is None or isinstance(value, int):
        return value
    return str(value).encode(errors="backslashreplace").decode()
