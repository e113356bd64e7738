"""A torch module in the port's place, to certify one reference against another."""

import dataclasses
import functools
from collections.abc import Collection

from flax import nnx

from parity.backends.torch.builds import torch_builds
from parity.backends.torch.runner import TorchRunner
from parity.core.backend import Backend, Builds, Survey
from parity.core.case import Case
from parity.core.errors import PortError, blaming_user
from parity.core.numerics import Numerics
from parity.core.runs import Kind, Run, Script


class TorchBackend(Backend):
    """Runs `runner` with the weights of each case, and keeps the outputs of `layers`."""

    def __init__(self, runner: TorchRunner, layers: Collection[str]) -> None:
        self._runner, self._layers = runner, layers
        self._surveyed: tuple[Case, Survey] | None = None

    def survey(self, case: Case, numerics: Numerics) -> Survey:
        """It takes a run, so the latest serves its case in either precision, with gradients and without."""
        if not (self._surveyed and self._surveyed[0].is_run_as(case)):
            run = self.run(case, numerics, Script())
            shapes = {slot.name: output.shape for slot, output in run.of(Kind.OUTPUT).items()}
            self._surveyed = case, Survey(shapes, run.draws)
        return self._surveyed[1]

    def run(self, case: Case, numerics: Numerics, script: Script) -> Run:
        case = dataclasses.replace(case, gradients=bool(script.cotangents))
        with blaming_user(lambda error: PortError("", error)):
            return self._runner.run(case, numerics.precision, script, self._layers)

    @property
    def builds(self) -> Builds:
        return lambda construct, names, generator: [torch_builds(functools.partial(construct, nnx.Rngs(0)), generator)]
