"""Sets the port's flow beside the reference's, and finds the operation at which each fault starts.

An operation is *cleared* if its result has a twin, or if it feeds one that is cleared. A fault shows at the first
operation that is left. It starts there, unless what that operation is given is already wrong in a way that a
fingerprint cannot see: a table or a mask with no twin, elements in the wrong places, or a wrong factor.
"""

import functools
from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from parity.core.flows import Flow, Operation, Role, Value
from parity.matching.twins import Twins, is_arranged_as

_PRODUCTS = frozenset({"dot_general", "conv_general_dilated", "mul", "div"})  # a factor on an operand goes through


class Start(NamedTuple):
    """The fault starts in `operation`, and shows in `symptom`. `counterpart` is what the reference does there."""

    operation: Operation
    symptom: Operation
    counterpart: Operation | None
    what: str


class Twinning:
    """`port` is the port's flow, in which it went on with the reference's values in the place of those `healed`."""

    def __init__(self, reference: Flow, port: Flow, tolerance: float, healed: Collection[Value] = ()) -> None:
        self._reference, self._port, self.tolerance, self._healed = reference, port, tolerance, healed
        self._twins = _twins_in(reference, tolerance)
        self.twins = functools.cache(self._find_twins)
        self._users: dict[Value, list[Operation]] = defaultdict(list)
        for operation in (each for each in reference.operations if not each.moves):
            for operand in operation.operands:
                self._users[operand].append(operation)
        self._cleared: set[Value] = set()
        for operation in reversed(port.operations):
            self._cleared.update(result for result in operation.results if self._stands(result))
            if self.is_cleared(operation):
                self._cleared.update(value for value in operation.operands if value not in healed)

    def is_cleared(self, operation: Operation) -> bool:
        return not self._cleared.isdisjoint(operation.results)

    def is_clear(self, value: Value) -> bool:
        return value in self._cleared

    def symptoms(self, ends: Sequence[Operation]) -> list[Operation]:
        """The first operation of each stretch that is not cleared, and that leads to one of `ends`.

        Each of `ends` takes a value that is known to be wrong. If all before it is cleared, it is the symptom itself.
        """
        firsts: dict[Value, Operation] = {}
        order = {operation: number for number, operation in enumerate(self._port.operations)}
        for operation in self._port.operations:
            if operation.activations or any(result.role.is_activation for result in operation.results):
                earlier = [firsts[v] for v in operation.operands if v in firsts and v not in self._healed]
                first = min(earlier, key=order.__getitem__, default=operation)
                firsts |= {result: first for result in operation.results if result not in self._cleared}
        found = (firsts.get(end.operands[0], end) for end in ends)
        return sorted(dict.fromkeys(found), key=lambda operation: order.get(operation, len(order)))

    def start_of(self, symptom: Operation) -> Start:
        counterpart = self._counterpart(symptom)
        for what, found in (
            ("puts the elements in other places", self._misplaced(symptom)),
            ("gives a table or a mask that the reference does not use", self._unlike_side(symptom)),
            ("scales by another factor", self._misscaled(symptom)),
        ):
            if operation := next(found, None):
                return Start(operation, symptom, counterpart, what)
        is_end = not symptom.results and symptom.operands[0].maker
        return Start((is_end and symptom.operands[0].maker) or symptom, symptom, counterpart, "gives another value")

    def weights_behind(self, start: Start) -> list[str]:
        """The reference's weights that the symptom takes: as they are, or as the result of their layer."""
        counterpart = start.counterpart
        if start.operation is not start.symptom:
            return []
        if any(Role.WEIGHT in value.role and not value.role.is_activation for value in start.symptom.operands):
            own = [key for value in start.symptom.weights for twin in self.twins(value) for key in twin.keys]
            used = [key for value in (counterpart.operands if counterpart else ()) for key in value.keys]
            return list(dict.fromkeys([*used, *own[:1]]))
        makers = (twin.maker for value in start.symptom.activations for twin in self.twins(value))
        keys = (key for maker in makers if maker for weight in maker.weights for key in weight.keys)
        return list(dict.fromkeys(keys))

    def _find_twins(self, value: Value, scaled: bool = False) -> list[Value]:
        if value.array is None or not value.size:
            return []
        found = self._twins.of(value.array, scaled=scaled)
        return [twin for twin in found if twin.role.is_activation == value.role.is_activation]

    def _stands(self, value: Value) -> bool:
        """Whether it has a twin that says something. Any two arrays of zeros would be twins."""
        if value.array is None or not value.size or (value.role.is_activation and not value.array.any()):
            return False
        return bool(self.twins(value, value.role.is_activation))

    def _counterpart(self, symptom: Operation) -> Operation | None:
        """The reference's first use of the same values whose result the port lacks."""
        operands = symptom.activations or symptom.operands
        if not symptom.results:
            return next(
                (each for each in self._reference.operations[::-1] if not each.moves and each.activations), None
            )
        users = [{user for twin in self.twins(v, True) for user in self._users[twin]} for v in self._sources(operands)]
        candidates = [each for each in self._reference.operations if any(each in found for found in users)]

        def merit(operation: Operation) -> tuple[bool, bool, int]:
            is_missing = not any(
                self._ours.of(v.array, scaled=True) for v in operation.results[:1] if v.array is not None
            )
            return (
                is_missing,
                bool(operation.weights) == bool(symptom.weights),
                sum(operation in found for found in users),
            )

        return max(candidates, key=merit, default=None)

    def _sources(self, values: Sequence[Value]) -> Iterator[Value]:
        """Each of `values`, or the nearest that it is computed from which the reference uses."""
        for value in values:
            while value.maker and value.maker.activations and not any(self._users[t] for t in self.twins(value, True)):
                value = value.maker.activations[0]
            yield value

    @functools.cached_property
    def _ours(self) -> Twins[Value]:
        activations = (value for value in self._port.values() if value.role.is_activation and value.array is not None)
        return Twins(((value, np.asarray(value.array)) for value in activations), self.tolerance)

    def _is_in_place(self, value: Value) -> bool | None:
        """Whether its elements lie as in a value that the reference computes or computes with. `None` if none is near."""
        firm = [
            t
            for t in self.twins(value, True)
            if t.size == value.size and (self._users[t] or (t.maker and not t.maker.moves))
        ]
        return (
            any(is_arranged_as(np.asarray(value.array), np.asarray(t.array), 64 * self.tolerance) for t in firm)
            if firm
            else None
        )

    def _misplaced(self, symptom: Operation) -> Iterator[Operation]:
        for value in (value for value in symptom.activations if self._is_in_place(value) is False):
            chain = []
            while value.maker and value.maker.activations and self._is_in_place(value) is not True:
                chain.append(value.maker)
                value = value.maker.activations[0]
            changes = (each for each in chain[::-1] if self._is_in_place(each.results[0]) is False)
            yield from (each for each in [next(changes)][: bool(chain)] if each.moves) if chain else ()

    def _unlike_side(self, symptom: Operation) -> Iterator[Operation]:
        for value in symptom.operands:
            if (
                value.role.is_activation
                or value.array is None
                or not value.maker
                or not np.ptp(value.array.real.astype(float))
            ):
                continue
            if not self._is_used_by_reference(value):
                chain = [each for each in self._behind(value) if each.results[0].size > 1 or not each.moves]
                left = [each for each in chain if not self.is_cleared(each) and each.results[0].size > 1]
                computing = [each for each in chain if not each.moves]
                yield from (
                    left[:1]
                    if left and _levels(value) is None
                    else computing[-1:]
                    if not value.role & Role.WEIGHT
                    else ()
                )

    def _is_used_by_reference(self, value: Value) -> bool:
        """Each side may write a mask with its own two numbers."""
        used = [v for v, users in self._users.items() if not v.role.is_activation and any(u.activations for u in users)]
        if (share := _levels(value)) is not None:
            return any(other is not None and abs(share - other) < 1e-9 for other in map(_levels, used))
        return not set(self.twins(value, False)).isdisjoint(used)

    def _behind(self, value: Value) -> list[Operation]:
        """The operations that `value` is computed by, in order."""
        wanted, found = {value}, []
        for operation in reversed(self._port.operations):
            if not wanted.isdisjoint(operation.results):
                found.append(operation)
                wanted.update(operation.operands)
        return found[::-1]

    def _misscaled(self, symptom: Operation) -> Iterator[Operation]:
        for value in symptom.activations if symptom.name not in _PRODUCTS else ():
            chain = []
            while value.maker and value.maker.activations and not self.twins(value, False) and self.twins(value, True):
                chain.append(value.maker)
                value = value.maker.activations[0]
            scalings = [each for each in chain if _scales(each)]
            is_off = any(not each.moves and not each.name.startswith("reduce") for each in chain)
            yield from scalings[:1] or (
                [value.maker if self.twins(value, False) else chain[-1]] if is_off and value.maker else []
            )


@functools.lru_cache(maxsize=1)
def _twins_in(reference: Flow, tolerance: float) -> Twins[Value]:
    return Twins(((value, np.asarray(value.array)) for value in reference.values()), tolerance)


def _levels(value: Value) -> float | None:
    """For an array with only two different numbers, the share of the rarer one."""
    if value.array is None or value.role & Role.WEIGHT:
        return None
    levels, counts = np.unique(value.array, return_counts=True)
    return float(counts.min() / counts.sum()) if len(levels) == 2 else None


def _scales(operation: Operation) -> bool:
    """Whether it multiplies by a single number, and not to take a mean."""
    maker = operation.activations[0].maker
    while maker and maker.moves and maker.activations:
        maker = maker.activations[0].maker
    has_number = any(value.size == 1 and not value.role for value in operation.operands)
    return operation.name in ("mul", "div") and has_number and not (maker and maker.name == "reduce_sum")
