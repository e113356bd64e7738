"""Tests the claim that a reference raises."""

import re
from collections.abc import Sequence

from parity.backends.torch.runner import TorchRunner
from parity.cases.probes import draw_inputs
from parity.checks.configured import input_spec
from parity.checks.declarations import Config, Raises
from parity.core.case import Case
from parity.core.errors import is_ours, pass_on, summarize
from parity.core.numerics import Precision
from parity.core.report import Fault, Report
from parity.diagnosis.methods import FIRST_DIFFERENCE
from parity.verdict.session import Session


def check_raises(claim: Raises, configs: Sequence[Config]) -> Report:
    session = Session(FIRST_DIFFERENCE)
    for config in configs:
        error = _error_of(claim, config)
        if error and isinstance(error, claim.error) and re.search(claim.match, str(error)):
            session.count(judged=1)
            session.describe(raises=summarize(error))
            continue
        outcome = f"it raises {summarize(error)}" if error else "it raises nothing"
        session.add_faults([Fault("", f"the claim that the reference fails ({claim.reason}) is stale: {outcome}")])
        session.describe(config=config, raises=None)
        break
    return session.report()


def _error_of(claim: Raises, config: Config) -> Exception | None:
    inputs, discrete = draw_inputs(input_spec(claim, config), "normal", 0)
    case = Case({}, (inputs,), "normal", claim.modes[0] == "train", gradients=False, discrete=discrete)
    try:
        TorchRunner(pass_on(claim.reference, config), claim.call_reference, inputs).run(case, Precision.FLOAT32)
    except Exception as error:
        if is_ours(error):
            raise
        return error
    return None
