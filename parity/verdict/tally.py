"""Counts and measures what a session's verdicts covered."""

from collections import Counter
from collections.abc import Collection, Iterator, Sequence

from parity.cases.probes import is_plain
from parity.core.numerics import Precision
from parity.core.report import LayerResult
from parity.core.runs import Kind
from parity.core.tolerance import distance
from parity.verdict.verdicts import GRADIENTS, VALUES, Verdict


class Tally:
    def __init__(self) -> None:
        self.judged = 0
        self.set_aside: Counter[str] = Counter()  # cases, by reason
        self.excused: Counter[str] = Counter()
        self.worst: dict[str, float] = {}
        self.layers: dict[tuple[str, str], LayerResult] = {}
        self._checks = {True: Counter[str](), False: Counter[str]()}  # how often each check could be judged, and not
        self._called: set[str] = set()  # the reference's submodules that ran
        self._compared: set[str] = set()
        self._not_compared: dict[str, str] = {}
        self._cancelled: set[str] = set()
        self._leaves: dict[str, None] = {}

    def add(self, verdicts: Sequence[Verdict], paired: Collection[str], *, counts: bool) -> None:
        """Adds one case, from its verdict in each precision. Unless it `counts`, it is no part of `shortfalls`."""
        for verdict in (verdict for verdict in verdicts if not verdict.unchecked):
            if counts:
                self._count(verdict)
            self._measure(verdict)
            self._list_layers(verdict, () if verdict.numerics.half else paired)
        self._called.update(verdicts[0].expected.exact.calls)
        self.excused.update({name for verdict in verdicts for name in verdict.excuses})
        reasons = (v.set_aside[what] for v in verdicts for what in (VALUES, GRADIENTS) if what in v.set_aside)
        if reason := next(reasons, None):
            self.set_aside[reason] += 1
        elif not any(verdict.unchecked for verdict in verdicts):
            self.judged += 1

    def add_refusal(self, reason: str, mode: str, *, counts: bool) -> None:
        """Unless it `counts`, a case that the reference refuses lies outside what was to be checked."""
        self.set_aside[reason] += 1
        self._checks[False][f"{VALUES} in {mode} mode"] += counts

    def add_modules(self, paths: Collection[str]) -> None:
        """Tells it of a reference's submodules whose calls would be seen, so that it can list those that never run."""
        parents = {path.rpartition(".")[0] for path in paths}
        self._leaves |= dict.fromkeys(path for path in paths if path not in parents)

    def not_compared(self) -> dict[str, str]:
        never = {path: "never called" for path in self._leaves if path not in self._called}
        cancelled = dict.fromkeys(sorted(self._cancelled), "they return something else in the port, which cancels")
        return {path: why for path, why in self._not_compared.items() if path not in self._compared} | cancelled | never

    def shortfalls(self) -> Iterator[str]:
        """The checks for which more cases were set aside than judged."""
        for check, count in self._checks[False].items():
            if count > (judged := self._checks[True][check]) or not judged:
                yield f"Too many cases were set aside: {check} could be judged in {judged}, and not in {count}."

    def _count(self, verdict: Verdict) -> None:
        case, exact = verdict.expected.case, verdict.numerics.precision is Precision.FLOAT64
        checks = {VALUES: f"{VALUES} in {case.mode} mode" if exact else f"{verdict.numerics} {VALUES}"}
        if case.gradients and exact:  # in a large network, some unit always lies within float32 rounding of a kink
            checks[GRADIENTS] = f"{GRADIENTS} in {case.mode} mode"
        if verdict.numerics.half and not is_plain(case):  # the other probes are meant to go past what the type holds
            return
        for what, check in checks.items():
            self._checks[what not in verdict.set_aside and VALUES not in verdict.set_aside][check] += 1

    def _measure(self, verdict: Verdict) -> None:
        precision = verdict.numerics.precision
        for found in verdict.differences:
            slot = found.slot
            if slot.kind not in (Kind.LAYER, Kind.OUTPUT) or not (found.scale and found.allowance):
                continue
            name = slot.name if slot.kind is Kind.LAYER else str(slot)
            result = LayerResult(name, _ran_in(verdict), found.error / found.scale, found.allowance / found.scale)
            known = self.layers.setdefault((name, result.precision), result)
            if result.error * known.allowance > known.error * result.allowance:
                self.layers[name, result.precision] = result
            underflows = found.scale < precision.tiny  # 0 is then the right answer
            if slot.kind is Kind.OUTPUT and not underflows:
                error = distance(found.expected, found.actual) / found.scale if found.typical else result.error
                self.worst[result.precision] = max(self.worst.get(result.precision, 0), error)

    def _list_layers(self, verdict: Verdict, paired: Collection[str]) -> None:
        theirs, ours = verdict.expected.exact.calls, verdict.run.calls
        self._compared |= {found.slot.name for found in verdict.differences if found.slot.kind is Kind.LAYER}
        self._cancelled |= verdict.cancelled
        for path in [*theirs, *ours] if verdict.run.tensors and paired else ():
            if path not in paired:
                reason = "the port has no such module"
            elif path in verdict.survey.out_of_sight:
                reason = "the port calls them inside a long loop or a branch"
            elif not (theirs[path] and ours[path]):
                reason = f"no call was seen in the {'port' if theirs[path] else 'reference'}"
            elif theirs[path] != ours[path]:
                reason = "the two sides call them a different number of times"
            else:
                reason = "they return no floats of the same size on both sides"
            self._not_compared[path] = reason


def _ran_in(verdict: Verdict) -> str:
    """A port that is judged in half precision may not use it."""
    is_wider = verdict.numerics.half and not verdict.survey.halves
    return f"float32 beside the reference's {verdict.numerics}" if is_wider else str(verdict.numerics)
