"""Finds where a fault that only the gradients show starts, by the twins of the gradients."""

from collections.abc import Iterator, Sequence

import numpy as np

from parity.core.flows import Flow, Operation, Value
from parity.core.runs import Kind
from parity.core.tolerance import scale_of
from parity.diagnosis.starts import Start
from parity.diagnosis.twinning import Twinning
from parity.matching.twins import Twins
from parity.verdict.verdicts import Verdict


def gradient_start(twinning: Twinning, verdict: Verdict) -> Start | None:
    for operation in (*_at_activations(twinning), *_at_weights(twinning, verdict)):
        return Start(operation, operation, twinning.counterpart(operation), "sends another gradient back")
    return None


def _at_activations(twinning: Twinning) -> Iterator[Operation]:
    """The last value that both sides have and whose gradient is not cleared. What takes it is to blame."""
    twins, cleared = Twins(enumerate(twinning.reference.flow.gradients), twinning.reference.tolerance), set[Value]()
    for operation in twinning.port.operations:
        is_fed = operation.name != "stop_gradient" and not cleared.isdisjoint(operation.operands)
        for result in (each for each in operation.results if each.gradient is not None):
            cleared.update(
                [result] if is_fed or (np.any(result.gradient) and twins.of(np.asarray(result.gradient))) else []
            )

    def is_shared(value: Value) -> bool:
        return any(not (twin.maker and twin.maker.is_inner) for twin in twinning.twins(value, False))

    wrong = [value for value in twinning.port.values() if value.gradient is not None and value not in cleared]
    for value in [each for each in wrong if is_shared(each) and each.maker and not _sets_gradient(each.maker)][-1:]:
        yield from sender(list(after(twinning.port, {value}, until=cleared)))


def sender(users: Sequence[Operation]) -> list[Operation]:
    """Of the operations that a value leads to, the one most likely to send it a wrong gradient, if there is any."""
    return [each for each in users if _sets_gradient(each)][:1] or [each for each in users if not each.moves][:1]


def _at_weights(twinning: Twinning, verdict: Verdict) -> Iterator[Operation]:
    weights = verdict.expected.case.weights
    peaks = {scale_of(weights[found.slot.name]) for found in verdict.mismatches if found.slot.kind is Kind.GRADIENT}
    values = twinning.port.values()
    wrong = {value for value in values if not value.role.is_activation and scale_of(value.elements) in peaks}
    users = list(after(twinning.port, wrong, until={value for value in values if value.role.is_activation}))
    yield from (
        [each for each in users if _sets_gradient(each)][:1]
        or [each for each in users if each.activations][-1:]
        or users[-1:]
    )


def after(flow: Flow, values: set[Value], until: set[Value]) -> Iterator[Operation]:
    """The operations that `values` lead to, as far as the first of those in `until`."""
    for operation in flow.operations:
        if not values.isdisjoint(operation.operands):
            yield operation
            values = values | (set(operation.results) - until)


def _sets_gradient(operation: Operation) -> bool:
    return operation.name == "stop_gradient" or operation.name.startswith("custom_")
