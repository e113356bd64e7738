"""HINT's bootstrap and reconciliation against neuralforecast."""

from typing import Any

import jax

import parity
from chronax.models import HINT
from chronax_reference.hint import Reconciliation
from parity.suites.forecasters import ORACLE, Config

QUANTILES = [0.5, 0.1, 0.95]
BOTTOM = [[1, 0, 0, 0], [0, 1, 0, 0], [0, 0, 1, 0], [0, 0, 0, 1]]
HIERARCHIES: dict[str, Any] = {
    "total": [[1, 1], [1, 0], [0, 1]],
    "tree": [[1, 1, 1, 1], [1, 1, 1, 0], *BOTTOM],
    "crossed and weighted": [[1, 1, 1, 1], [1, 1, 0, 0], [0, 0, 1, 1], [0.5, 0, 2, 0], *BOTTOM],
}


def samples(c: Config) -> list[Any]:
    return [parity.floats(len(HIERARCHIES[c["hierarchy"]]), c["windows"], c["h"], c["samples"])]


model = parity.Port(
    configs=parity.options(
        hierarchy=list(HIERARCHIES),
        reconciliation=["BottomUp", "MinTraceOLS", "MinTraceWLS"],
        windows=[1, 2],
        h=[1, 3],
        samples=[5, 8],
    ),
    full_size={"hierarchy": "tree", "reconciliation": "MinTraceWLS", "windows": 2, "h": 12, "samples": 1000},
    reference=lambda c: Reconciliation(HIERARCHIES[c["hierarchy"]], c["reconciliation"], QUANTILES),
    port=lambda c, rngs: HINT(HIERARCHIES[c["hierarchy"]], c["reconciliation"], rngs=rngs),
    call_port=lambda hint, x: hint.forecast(jax.lax.stop_gradient(x), QUANTILES),  # NumPy gives no gradient to compare
    inputs=samples,
    **ORACLE,
)
