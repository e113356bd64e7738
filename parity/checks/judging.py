"""Sets up the judge for a reference and a port."""

from typing import Any

from parity.backends.connecting import NoCorrespondence, connect
from parity.cases.drawing import CaseSource
from parity.core.reference import Reference
from parity.core.settings import Settings
from parity.verdict.judge import Judge
from parity.verdict.session import Session
from parity.verdict.sides import Sides, Strictness


def judge_for(
    session: Session,
    reference: Reference,
    port: Any,
    settings: Settings,
    strictness: Strictness,
    *,
    as_used: bool = False,
) -> Judge | None:
    """`port` is a module, or a function from `nnx.Rngs` that builds one. With `as_used`, it is compiled as users do.

    Faults that show without running the port go to `session`. There is no judge if the weights do not correspond.
    """
    session.add_faults(reference.faults)
    try:
        found = connect(reference.description, port, settings, optimise=as_used, widens=strictness.allows_float32)
    except NoCorrespondence as failure:
        session.add_faults(failure.faults, failure.hints)
        return None
    session.add_faults(found.faults, found.hints)
    held = found.correspondence.weights.held
    cases = CaseSource(reference.description, settings, held) if reference.runner else None
    return Judge(Sides(reference, found.port, found.correspondence, strictness, cases, found.hints))
