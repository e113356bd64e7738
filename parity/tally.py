"""Adds verdicts up into a report, and decides whether enough was judged."""

from collections import Counter
from collections.abc import Collection, Iterable

import numpy as np

from parity.judge import GRADIENTS, VALUES, Verdict
from parity.report import LayerResult, Report
from parity.runs import Case, Kind, Precision


class Tally:
    def __init__(self) -> None:
        self.report = Report()
        self._judged: Counter[str] = Counter()
        self._set_aside: Counter[str] = Counter()
        self._layers: dict[tuple[str, str], LayerResult] = {}
        self.called: set[str] = set()  # the reference's submodules that ran
        self._compared: set[str] = set()
        self._weights: dict[str, bool] = {}  # key -> whether it ever had a gradient

    def add(self, verdicts: Collection[Verdict], paired: Collection[str], apart: Collection[str]) -> None:
        """Counts one case, from its verdict in each precision."""
        for verdict in verdicts:
            self._count(verdict)
            self._measure(verdict)
            self._list_layers(verdict, paired, apart)
            self.note(verdict.notes)
            self.report.unchecked += [why for why in verdict.unchecked if why not in self.report.unchecked]
        reasons = (v.set_aside[what] for v in verdicts for what in (VALUES, GRADIENTS) if what in v.set_aside)
        if reason := next(reasons, None):
            self.report.set_aside[reason] += 1
        elif not any(verdict.unchecked for verdict in verdicts):
            self.report.judged += 1

    def refuse(self, case: Case, reason: str, *, counts: bool) -> None:
        """Notes a case that the reference does not take. Unless it `counts`, it lies outside what was to be checked."""
        self.report.set_aside[reason] += 1
        self._set_aside[f"{VALUES} in {case.mode} mode"] += counts

    def note(self, notes: Iterable[str]) -> None:
        self.report.notes = list(dict.fromkeys([*self.report.notes, *notes]))

    def close(self) -> Report:
        report = self.report
        report.layers = list(self._layers.values())
        report.not_compared = {path: why for path, why in report.not_compared.items() if path not in self._compared}
        if not report.faults:
            report.idle_weights = [key for key, used in self._weights.items() if not used]
            report.unchecked += [
                f"Too many cases were set aside: {check} could be judged in {self._judged[check]}, and not in {count}."
                for check, count in self._set_aside.items()
                if count > self._judged[check] or not self._judged[check]
            ]
        return report

    def _count(self, verdict: Verdict) -> None:
        case, exact = verdict.baseline.case, verdict.precision is Precision.FLOAT64
        checks = {VALUES: f"{VALUES} in {case.mode} mode" if exact else f"float32 {VALUES}"}
        if case.gradients and exact:  # in a large network, some unit always lies within float32 rounding of a kink
            checks[GRADIENTS] = f"{GRADIENTS} in {case.mode} mode"
        for what, check in checks.items():
            aside = what in verdict.set_aside or VALUES in verdict.set_aside
            (self._set_aside if aside else self._judged)[check] += 1

    def _measure(self, verdict: Verdict) -> None:
        precision = str(verdict.precision)
        for found in verdict.differences:
            slot = found.slot
            if slot.kind is Kind.GRADIENT and verdict.standard is Precision.FLOAT64:
                used = found.scale > found.allowance
                self._weights[slot.name] = self._weights.get(slot.name, False) or used
            if slot.kind not in (Kind.LAYER, Kind.OUTPUT) or not (found.scale and found.allowance):
                continue
            name = slot.name if slot.kind is Kind.LAYER else str(slot)
            result = LayerResult(name, precision, found.error / found.scale, found.allowance / found.scale)
            known = self._layers.setdefault((name, precision), result)
            if result.error * known.allowance > known.error * result.allowance:
                self._layers[name, precision] = result
            underflows = found.scale < float(np.finfo(verdict.precision.value[0]).tiny)  # 0 is then the right answer
            if slot.kind is Kind.OUTPUT and not underflows:
                self.report.worst[precision] = max(self.report.worst.get(precision, 0), result.error)

    def _list_layers(self, verdict: Verdict, paired: Collection[str], apart: Collection[str]) -> None:
        theirs, ours = verdict.baseline.exact.calls, verdict.run.calls
        self._compared |= {found.slot.name for found in verdict.differences if found.slot.kind is Kind.LAYER}
        self._compared -= set(apart)
        self.called.update(theirs)
        for path in [*theirs, *ours] if verdict.run.tensors else ():
            if path in apart:
                reason = "they return something else in the port, and the difference cancels"
            elif path not in paired:
                reason = "the port has no such module"
            elif not (theirs[path] and ours[path]):
                reason = f"no call was seen in the {'port' if theirs[path] else 'reference'}"
            elif theirs[path] != ours[path]:
                reason = "the two sides call them a different number of times"
            else:
                reason = "their outputs have other sizes in the port"
            self.report.not_compared[path] = reason

    def never_called(self, paths: Iterable[str]) -> None:
        for path in paths:
            self.report.not_compared.setdefault(path, "never called")
