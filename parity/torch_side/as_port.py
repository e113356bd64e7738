"""A torch module in the port's place, to certify one reference against another."""

import dataclasses

from parity.errors import summarize
from parity.runs import Case, Kind, Precision, Run, Script
from parity.sides import PortError, Survey
from parity.torch_side.runner import TorchSide


class TorchPort:
    """Runs `side` with the weights of each case."""

    def __init__(self, side: TorchSide) -> None:
        self._side = side

    def survey(self, case: Case, precision: Precision) -> Survey:
        run = self.run(dataclasses.replace(case, gradients=False), precision, Script())
        return Survey({slot.name: output.shape for slot, output in run.of(Kind.OUTPUT).items()}, run.draws)

    def run(self, case: Case, precision: Precision, script: Script) -> Run:
        case = dataclasses.replace(case, gradients=bool(script.cotangents))
        try:
            return self._side.run(case, precision, script)
        except Exception as error:
            raise PortError("", summarize(error)) from error
