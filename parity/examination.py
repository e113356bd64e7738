"""Puts one port through its cases."""

import dataclasses
import math
from collections.abc import Sequence
from typing import Any

from torch import nn

from parity.baseline import Baseline
from parity.constants import make_exact
from parity.errors import summarize
from parity.jax_side.runner import JaxSide
from parity.judge import VALUES, Judge, Verdict
from parity.linking import Description, Link, describe, link
from parity.location import locate
from parity.probes import EXAMPLE, TYING, WELL_CONDITIONED, draw_inputs
from parity.report import Fault
from parity.reporting.text import place
from parity.runs import Case, Inputs, Kind, Precision
from parity.settings import Settings
from parity.sides import PortSide
from parity.tally import Tally
from parity.torch_side.runner import TorchSide
from parity.weights import draw_weights

_BOTH = tuple(Precision)
# A layer that is off by this share of its scale, with no effect on any result, computes something else by design.
_ANOTHER_VALUE = 1e-3
# The largest share of a tensor's scale that is put down to XLA's fusions in float64.
_FUSED = 1e-9
_WIDENED = "That is judged in float32; for the float64 check, the cast was made one to float64."


class Examination:
    """Judges baselines against a linked port, and adds the outcome to `tally`.

    A `strict` one holds every paired layer to the reference, and never settles for float32.
    """

    def __init__(self, linked: Link, tally: Tally, *, strict: bool) -> None:
        assert linked.port
        self.link, self.tally, self._strict = linked, tally, strict
        self.judge = Judge(linked.port, linked.held)

    def examine(
        self, baseline: Baseline, precisions: Sequence[Precision] = _BOTH, gradients: Sequence[Precision] = _BOTH
    ) -> list[Verdict]:
        """Judges the case in `precisions`, with its gradients in those that are also in `gradients`.

        Once a fault is known, further cases are only searched for other faults.
        """
        report, verdicts = self.tally.report, []
        for precision in precisions:
            final = not report.faults
            if not final and (self._strict or baseline.case.probe in TYING):
                break
            verdict = self.verdict(baseline if precision in gradients else baseline.forward(), precision, final=final)
            verdicts.append(verdict)
            if verdict.failed:
                self.add_faults(locate(self.judge, verdict, final=final))
        if verdicts:
            self.tally.add(verdicts, self.link.paths, self.judge.apart)
        return verdicts

    def fresh(self, port: PortSide | None = None) -> "Examination":
        """An examination by the same rules, of `port` or else of the same one, that leaves this one as it is."""
        other = Examination(dataclasses.replace(self.link, port=port or self.link.port), Tally(), strict=self._strict)
        other.judge.apart |= self.judge.apart
        return other

    def add_faults(self, faults: Sequence[Fault]) -> None:
        report = self.tally.report
        known = {fault.path for fault in report.faults} | {fault.caller for fault in report.faults}
        report.faults += [fault for fault in faults if fault.path not in known]
        self.tally.note(self.link.hints if report.faults else ())

    def verdict(self, baseline: Baseline, precision: Precision, *, final: bool = True) -> Verdict:
        verdict = self.judge.judge(baseline, precision, final=final)
        if verdict.failed and precision is Precision.FLOAT64:
            verdict = self._allowing_float32(verdict, final)
        if final and baseline.case.probe not in WELL_CONDITIONED:
            verdict = self._allowing_fusion(verdict)
        if not (self._strict or verdict.results_differ or verdict.faults):
            self._excuse_layers(verdict, final)
        if verdict.survey.untraceable:
            verdict.notes.append(f"The port cannot be traced, so it ran without jit: {verdict.survey.untraceable}")
        if verdict.survey.casts and not verdict.survey.stays_narrow and not self._strict:
            places = ", ".join(verdict.survey.casts)
            verdict.notes.append(f"The port casts to float32 in {places}. {_WIDENED}")
        if baseline.side and baseline.side.casts:
            places = ", ".join(map(place, sorted(baseline.side.casts)))
            verdict.notes.append(f"The reference asks for float32 in {places}. {_WIDENED}")
        return verdict

    def _excuse_layers(self, verdict: Verdict, final: bool) -> None:
        """On an extreme probe, a layer may differ to no effect only there, so it is not excused in other cases."""
        apart = {d.slot.name for d in verdict.mismatches if d.error > _ANOTHER_VALUE * d.scale}
        verdict.differences = [
            d for d in verdict.differences if d.slot.kind is not Kind.LAYER or d.slot.name not in apart
        ]
        if final and verdict.baseline.case.probe in (EXAMPLE, "normal"):
            self.judge.apart |= apart

    def _allowing_fusion(self, verdict: Verdict) -> Verdict:
        """XLA may compute a value once for each use, and round it otherwise each time.

        Then its rounding no longer cancels in x / |x|, nor in a softmax's x - max(x), which overflows from about 1e9.
        """
        port, found = self.link.port, verdict.mismatches
        largest = verdict.baseline.tolerance.largest_gradient
        is_small = verdict.standard is Precision.FLOAT32 or all(
            d.error <= _FUSED * (largest if d.slot.kind.is_gradient else d.scale) for d in found
        )
        overflows = any(not math.isfinite(d.error) for d in found)
        if not (found and is_small and isinstance(port, JaxSide)) or verdict.faults or (overflows and self._strict):
            return verdict
        unfused = self.fresh(port.unfused()).judge.judge(verdict.baseline, verdict.precision, verdict.standard)
        if unfused.failed:
            return verdict
        what = "overflows" if overflows else "is off"
        unfused.set_aside[VALUES] = f"under jit the port {what} in {verdict.precision}, and op by op it agrees"
        return unfused

    def _allowing_float32(self, verdict: Verdict, final: bool) -> Verdict:
        """A side that rounds to float32 by itself cannot agree to float64 rounding."""
        if verdict.raised:
            relaxed = self.judge.judge(verdict.baseline, Precision.FLOAT32, final=final)
            leaks = [] if relaxed.raised else [f"in float64, {verdict.faults[-1].message}"]
        else:
            leaks = self._leaks(verdict) if verdict.mismatches else []
        if not leaks:
            return verdict
        if self._strict:
            verdict.notes.append(
                f"This may be float32 rounding, which `allow_float32=True` accepts: {'; '.join(leaks)}."
            )
            return verdict
        if not verdict.raised:
            relaxed = self.judge.judge(verdict.baseline, Precision.FLOAT64, Precision.FLOAT32, final=final)
        relaxed.notes.append(f"Judged in float32 only, which can miss a small fault: {'; '.join(leaks)}.")
        return relaxed

    def _leaks(self, verdict: Verdict) -> list[str]:
        casts = verdict.survey.casts if verdict.survey.stays_narrow else []
        leaks = [f"the port casts to float32 or less in {where}" for where in casts]
        leaks += [f"the port's constant {name} was rounded to float32" for name in self.link.rounded]
        leaks += [
            f"the reference's constant {key} was rounded to float32 (`constants=` takes its formula)"
            for key in verdict.baseline.rounded_constants(self.link.held)
        ]
        return leaks


class Reference:
    """A live torch module, which it owns, ready to answer cases."""

    def __init__(self, module: nn.Module, settings: Settings) -> None:
        if not isinstance(module, nn.Module):
            raise TypeError(f"The reference must be a torch.nn.Module, got {type(module).__name__}.")
        self.side, self._settings = TorchSide(module, settings.call_reference), settings
        self._exact, self._faults = make_exact(self.side.state, settings.constants)

    def description(self) -> tuple[Description, list[Fault]]:
        """What a port is joined to, and the faults in the declared constants."""
        return describe(self.side, self._exact), self._faults

    def link(self, port: Any, settings: Settings | None = None, **flags: bool) -> Link:
        linked = link(describe(self.side, self._exact), port, settings or self._settings, **flags)
        self.side.paths = linked.paths
        return dataclasses.replace(linked, faults=self._faults + linked.faults)

    def case(self, spec: Inputs, probe: str, mode: str, seed: int, *, gradients: bool = True) -> Case:
        weights = self.side.state.weights
        if self._settings.weights == "drawn":
            weights = draw_weights(self.side.module, self.side.state, weights, seed, wide=probe == "wide")
        inputs, discrete = draw_inputs(spec, probe, seed)
        return Case(weights, inputs, probe, mode == "train", gradients, seed, discrete)

    def answer(self, case: Case) -> Baseline | str:
        """The baseline, or what the reference raised."""
        try:
            return Baseline.measure(self.side, case)
        except Exception as error:
            return f"the reference raises {summarize(error)}"

    def uncalled(self, called: Any) -> list[str]:
        """The leaf modules that are not in `called`."""
        leaves = (path for path, part in self.side.module.named_modules() if path and not any(part.children()))
        return [path for path in leaves if path not in called]
