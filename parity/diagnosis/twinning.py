"""Sets the port's flow beside the reference's, and finds the operations at which faults show.

An operation is *cleared* if its result has a twin, or if it feeds one that is cleared. A fault shows at the first
operation that is left, which is its *symptom*.
"""

import functools
from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence

import numpy as np

from parity.core.flows import Flow, Operation, Role, Value
from parity.core.tolerance import scale_of
from parity.matching.twins import Twins, fingerprint, is_masked, is_plainly

_LARGE_WEIGHT = 2**20
_CUTTING = frozenset({"slice", "dynamic_slice", "split", "unstack"})


class Catalogued:
    """The reference's values, ready to be found by their fingerprints. `users` gives the operations that take each."""

    def __init__(self, flow: Flow, tolerance: float) -> None:
        self.flow, self.tolerance = flow, tolerance
        self.users: dict[Value, list[Operation]] = defaultdict(list)
        for operation in (each for each in flow.operations if not each.moves):
            for operand in operation.operands:
                self.users[operand].append(operation)
        values = [value for value in flow.values() if value.role is not Role.WEIGHT or value.size < _LARGE_WEIGHT]
        scores = (value.elements for value in values if value.role.is_activation and value.elements.dtype.kind == "f")
        self._masked = [each for each in scores if 0 < is_masked(each).mean() < 1]
        self.twins = Twins(((value, value.elements) for value in (*values, *self._fused())), tolerance)

    def has_masked(self, value: Value) -> bool:
        """Whether `value` is scores that the reference has only with a mask on them, since it adds both at once."""
        if not value.role.is_activation or value.elements.dtype.kind != "f" or is_masked(value.elements).any():
            return False
        pairs = ((twin, value.elements) for twin in self._masked if twin.shape == value.elements.shape)
        return any(
            np.allclose(ours[~is_masked(x)], x[~is_masked(x)], 0, self.tolerance * scale_of(ours)) for x, ours in pairs
        )

    def _fused(self) -> Iterator[Value]:
        """Where several dense layers take one input, a port may compute all their results in one array."""
        siblings = defaultdict[object, list[Value]](list)
        for operation in self.flow.operations:
            if operation.name in ("mm", "addmm") and operation.weights and operation.activations:
                siblings[operation.name, fingerprint(operation.activations[0].elements)].append(operation.results[0])
        for results in siblings.values():
            for parts in (
                results[start:stop] for start in range(2) for stop in range(start + 2, min(len(results), 4) + 1)
            ):
                fused = Value(np.concatenate([part.elements.ravel() for part in parts]), parts[0].role)
                self.users[fused] = [user for part in parts for user in self.users[part]]
                yield fused


class Twinning:
    """`port` is the port's flow, in which it went on with the reference's values in the place of those `healed`."""

    def __init__(self, reference: Catalogued, port: Flow, healed: Collection[Value] = ()) -> None:
        self.reference, self.port, self._healed = reference, port, healed
        self._twins: dict[tuple[Value, bool], list[Value]] = {}
        self._cleared: set[Value] = set()
        whole: set[Value] = set()  # those that are cleared in all their elements, and not by a part that is cut out
        for operation in reversed(port.operations):
            standing = set(filter(self.stands, operation.results))
            self._cleared |= standing
            is_whole = bool(standing) or not whole.isdisjoint(operation.results)
            is_joining = operation.moves and len(operation.activations) > 1
            if self.is_cleared(operation) and (is_whole or not is_joining):
                fed = [value for value in operation.operands if value not in healed]
                self._cleared.update(fed)
                whole.update(fed if not operation.moves or (is_whole and operation.name not in _CUTTING) else ())
        self._firsts = self._first_left()

    def twins(self, value: Value, scaled: bool) -> list[Value]:
        if (value, scaled) not in self._twins:
            self._twins[value, scaled] = self._find_twins(value, scaled)
        return self._twins[value, scaled]

    def is_cleared(self, operation: Operation) -> bool:
        return not self._cleared.isdisjoint(operation.results)

    def stands(self, value: Value) -> bool:
        """Whether it has a twin that says something. Any two arrays of zeros or of ones would be twins."""
        if not value.size or (value.role is Role.WEIGHT and value.size >= _LARGE_WEIGHT):
            return False
        flat = value.elements.ravel()
        if (flat == flat[0]).all() and (not flat[0] or not value.role.is_activation):
            return False
        return bool(self.twins(value, value.role.is_activation)) or self.reference.has_masked(value)

    def symptom_of(self, value: Value) -> Operation | None:
        """The first operation of the stretch that is not cleared and ends in `value`, if there is one."""
        symptom = self._firsts.get(value)
        while symptom and symptom.moves and symptom.activations and not self.stands(symptom.activations[0]):
            if not (maker := symptom.activations[0].maker) or symptom.activations[0] in self._healed:
                break
            symptom = maker  # it was cleared by another part of its result
        return symptom

    def counterpart(self, symptom: Operation) -> Operation | None:
        """The reference's first use of the same values whose result the port lacks."""
        operations = self.reference.flow.operations
        if not symptom.results:
            return next((each for each in operations[::-1] if not each.moves and each.activations), None)
        users = [self._users(value) for value in self._sources(symptom.activations or symptom.operands)]

        def merit(operation: Operation) -> tuple[bool, bool, int]:
            is_missing = not any(self._ours.of(result.elements, scaled=True) for result in operation.results[:1])
            is_alike = bool(operation.weights) == bool(symptom.weights)
            return is_missing, is_alike, sum(operation in found for found in users)

        return max((each for each in operations if any(each in found for found in users)), key=merit, default=None)

    def _find_twins(self, value: Value, scaled: bool) -> list[Value]:
        """A table or a mask has few different numbers, so there a fingerprint is not enough."""
        found = self.reference.twins.of(value.elements, scaled=scaled) if value.size else []
        alike = [twin for twin in found if twin.role.is_activation == value.role.is_activation]
        if value.role.is_activation or (value.role is Role.WEIGHT and value.size > 1 and not _is_looked_up(value)):
            return alike
        tolerance = 64 * self.reference.tolerance
        return [
            twin for twin in alike if twin.size != value.size or is_plainly(value.elements, twin.elements, tolerance)
        ]

    def _first_left(self) -> dict[Value, Operation]:
        firsts: dict[Value, Operation] = {}
        order = {operation: number for number, operation in enumerate(self.port.operations)}
        for operation in (each for each in self.port.operations if each.results[0].role.is_activation):
            earlier = [firsts[value] for value in operation.operands if value in firsts and value not in self._healed]
            first = min(earlier, key=order.__getitem__, default=operation)
            firsts |= {result: first for result in operation.results if result not in self._cleared and result.size}
        return firsts

    def _users(self, value: Value) -> set[Operation]:
        return {user for twin in self.twins(value, True) for user in self.reference.users[twin]}

    def _sources(self, values: Sequence[Value]) -> Iterator[Value]:
        """Each of `values`, or the nearest that it is computed from which the reference uses."""
        for value in values:
            while value.maker and value.maker.activations and not self._users(value):
                value = value.maker.activations[0]
            yield value

    @functools.cached_property
    def _ours(self) -> Twins[Value]:
        activations = (value for value in self.port.values() if value.role.is_activation)
        return Twins(((value, value.elements) for value in activations), self.reference.tolerance)


def _is_looked_up(value: Value) -> bool:
    """Whether it is made of rows of a table, as a position's embedding is, and not a weight as it is stored."""
    maker = value.maker
    return bool(maker and (maker.name == "gather" or any(map(_is_looked_up, maker.weights))))
