"""Goes back from the operation where a fault shows to the one where it starts.

They are the same, unless what the first is given is already wrong in a way that a fingerprint cannot see: elements in
the wrong places, a table or a mask that the reference does not use, or a wrong factor.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from parity.core.branches import Site
from parity.core.flows import Operation, Role, Value
from parity.diagnosis.twinning import Twinning
from parity.matching.twins import is_arranged_as

_PRODUCTS = frozenset({"dot_general", "conv_general_dilated", "mul", "div"})  # a factor on an operand goes through


class Start(NamedTuple):
    """The fault starts in `operation`, and shows in `symptom`. `counterpart` is what the reference does there.

    Attributes:
        what: What `operation` does wrong, as the end of a sentence.
        tensors: The reference's weights that the symptom takes: as they are, or as the result of their layer.
        caller: The call that is to blame, if the operation's line is right when it is called from elsewhere.
        in_options: Whether the operation is well inside a stock layer, so that the layer was built wrongly.
    """

    operation: Operation
    symptom: Operation
    counterpart: Operation | None
    what: str
    tensors: Sequence[str] = ()
    caller: Site | None = None
    in_options: bool = False


def start_of(twinning: Twinning, symptom: Operation) -> Start:
    counterpart = twinning.counterpart(symptom)
    for what, found in (
        ("puts the elements in other places", _misplaced(twinning, symptom.activations)),
        ("gives a table or a mask that the reference does not use", _unlike_sides(twinning, symptom)),
        ("gives only zeros, where the reference has a table", _idle_sides(twinning, symptom)),
        ("leaves another factor on its result", _misscaled(twinning, symptom)),
    ):
        if operation := next(found, None):
            return Start(operation, symptom, counterpart, what)
    operation = symptom if symptom.results else symptom.operands[0].maker or symptom
    makers = filter(None, map(_computed_by, operation.activations))
    is_inside = bool(operation.layer) and any(maker.layer == operation.layer for maker in makers)
    in_options = (is_inside and not operation.weights) or operation.name == "conv_general_dilated"
    tensors, caller = _tensors(twinning, symptom, counterpart), _caller(twinning, operation)
    return Start(operation, symptom, counterpart, "gives another value", tensors, caller, in_options and not caller)


def _misplaced(twinning: Twinning, operands: Sequence[Value]) -> Iterator[Operation]:
    for value in (each for each in operands if _is_in_place(twinning, each, as_used=True) is False):
        chain: list[Operation] = []
        while value.maker and value.maker.activations and (not chain or _is_in_place(twinning, value) is not True):
            chain.append(value.maker)
            value = value.maker.activations[-1 if value.maker.name == "concatenate" else 0]
        wrong = [each for each in chain[::-1] if _is_in_place(twinning, each.results[0]) is False]
        for blamed in wrong[:1] or [each for each in chain if each.name in ("reshape", "concatenate")][:1]:
            yield from _misplaced(twinning, blamed.activations) if blamed.name == "concatenate" else ()
            yield from [blamed] if blamed.moves else []


def _is_in_place(twinning: Twinning, value: Value, *, as_used: bool = False) -> bool | None:
    """Whether its elements lie as in a twin that the reference uses or, unless `as_used`, computes; if any."""
    twins = [twin for twin in twinning.twins(value, True) if twin.size == value.size and twin.maker]
    used = [twin for twin in twins if twinning.reference.users[twin]]
    computed = [twin for twin in twins if twin.maker and not twin.maker.moves]
    firm = used if as_used and used else used + computed
    tolerance = 64 * twinning.reference.tolerance
    return any(is_arranged_as(value.elements, twin.elements, tolerance) for twin in firm) if firm else None


def _unlike_sides(twinning: Twinning, symptom: Operation) -> Iterator[Operation]:
    """The first operation with no twin on the way to a table, or else the last one."""
    for value in (each for each in symptom.operands if each.size and each.maker and not each.role.is_activation):
        if (value.size == 1 and value.elements.dtype.kind == "f") or _is_used(twinning, value):
            continue
        chain = [each for each in _behind(twinning, value) if not each.moves and not each.layer]
        indexing = [each for each in chain if Role.WEIGHT not in each.results[0].role]
        left = [each for each in indexing if not twinning.is_cleared(each) and each.results[0].size > 1]
        right = {
            each
            for step in left
            if _agrees_in_part(twinning, step.results[0])
            for each in _behind(twinning, step.results[0])
        }
        left = [each for each in left if each not in right]
        if left and _is_turned(twinning, left[0].results[0]):
            left = [
                each
                for each in _behind(twinning, left[0].results[0])
                if not each.moves and _is_turned(twinning, each.results[0])
            ]
        if _levels(value) is not None:
            yield from [each for each in indexing if each.site != symptom.site][-1:]
        elif not (value.role is Role.WEIGHT and twinning.stands(value)):
            indices = (each for each in _behind(twinning, value) if not (each.layer or each.results[0].role))
            flat = [each for each in indices if each.results[0].size > 1 and not each.results[0].elements.any()]
            yield from left[:1] or (flat[:1] if value.role is Role.WEIGHT else _first_unlike(twinning, indexing))


def _idle_sides(twinning: Twinning, symptom: Operation) -> Iterator[Operation]:
    """A turn by an angle of zero changes nothing, so its result has a twin whatever the angle should have been."""
    wanted = set(symptom.activations)
    for operation in reversed(twinning.port.operations):
        if not wanted.isdisjoint(operation.results) and not operation.weights:
            wanted.update(operation.activations)
            for value in (each for each in operation.operands if not each.role and each.size > 1):
                if (value.elements == 1).all() and not _is_used(twinning, value):
                    yield from (each for each in _behind(twinning, value) if not each.results[0].elements.any())


def _agrees_in_part(twinning: Twinning, value: Value) -> bool:
    """Whether many of its fractions are those of a table of the reference's. The rest may never be used."""
    ours = value.elements.ravel()
    if ours.dtype.kind != "f":
        return False
    tables = (each.elements.ravel() for each in twinning.reference.flow.constants() if each.size == value.size)
    return any(
        (np.isclose(ours, theirs, twinning.reference.tolerance, 0) & (ours % 1 != 0)).mean() > 0.1 for theirs in tables
    )


def _is_turned(twinning: Twinning, value: Value) -> bool:
    """Whether the reference has the same magnitudes, but transposed or with other signs."""
    alike = [each for each in twinning.reference.twins.of(value.elements) if each.size == value.size > 1]
    return bool(alike) and (value.elements.dtype.kind == "b" or not set(alike) <= set(twinning.twins(value, False)))


def _first_unlike(twinning: Twinning, chain: Sequence[Operation]) -> list[Operation]:
    """Every step may have a twin by chance. Then it is the first that nothing right is computed from."""
    right = {value for each in twinning.port.operations if twinning.is_cleared(each) for value in each.operands}
    return [each for each in chain if right.isdisjoint(each.results) and each.name == "iota"][-1:] or list(chain[-1:])


def _is_used(twinning: Twinning, value: Value) -> bool:
    """Whether the reference combines the same table or mask with an activation. A mask may use other numbers."""
    users = twinning.reference.users
    used = [
        each for each in list(users) if not each.role.is_activation and any(user.activations for user in users[each])
    ]
    if (ours := _levels(value)) is None:
        is_uniform = len(np.unique(value.elements)) == 1
        sized = [each for each in used if each.size in (value.size, 2 * value.size) and not each.role]
        is_same = any(twin in used for twin in twinning.twins(value, False) if not is_uniform or twin in sized)
        return is_same or (is_uniform and (value.elements.dtype.kind != "f" or not sized))
    masks = [mask for mask in map(_levels, used) if mask is not None]
    fitting = [
        mask
        for mask in masks
        if all(1 in (a, b) or a == b for a, b in zip(mask.shape[::-1], ours.shape[::-1], strict=False))
    ]
    if fitting:
        return any((mask == ours).all() or (mask != ours).all() for mask in fitting)
    return any(min(abs(mask.mean() - ours.mean()), abs(mask.mean() + ours.mean() - 1)) < 1e-9 for mask in masks)


def _levels(value: Value) -> np.ndarray | None:
    """For an array with only two different numbers, where it has the higher."""
    is_mask = value.size > 1 and Role.WEIGHT not in value.role and len(levels := np.unique(value.elements)) == 2
    is_mask = is_mask and (0 in levels or value.elements.dtype.kind != "f")
    return value.elements == levels[1] if is_mask else None


def _behind(twinning: Twinning, value: Value) -> list[Operation]:
    """The operations that `value` is computed by, in order."""
    wanted, found = {value}, []
    for operation in reversed(twinning.port.operations):
        if not wanted.isdisjoint(operation.results):
            found.append(operation)
            wanted.update(operation.operands)
    return found[::-1]


def _misscaled(twinning: Twinning, symptom: Operation) -> Iterator[Operation]:
    """The last multiplication by a number since the last exact twin; or, if there is none, where one is missing."""
    for value in symptom.activations if symptom.name not in _PRODUCTS else ():
        chain = []
        while (
            value.maker and value.maker.activations and twinning.twins(value, True) and not twinning.twins(value, False)
        ):
            chain.append(value.maker)
            value = value.maker.activations[0]
        yield from filter(_scales, chain)
        if computing := [
            each for each in chain if not each.moves and not each.name.startswith("reduce") and each.name != "div"
        ]:
            is_score = value.maker and value.maker.name == "dot_general" and not value.maker.weights
            yield value.maker if value.maker and is_score else computing[-1]


def _scales(operation: Operation) -> bool:
    """Whether it multiplies by a single number, and not to take a mean."""
    maker = _computed_by(operation.activations[0])
    has_number = any(value.size == 1 and not value.role for value in operation.operands)
    return operation.name in ("mul", "div") and has_number and not (maker and maker.name == "reduce_sum")


def _computed_by(value: Value) -> Operation | None:
    """The last operation before `value` that does more than move it."""
    maker = value.maker
    while maker and maker.moves and maker.activations:
        maker = maker.activations[0].maker
    return maker


def _tensors(twinning: Twinning, symptom: Operation, counterpart: Operation | None) -> list[str]:
    if symptom.weights:
        keys = [key for value in (counterpart.operands if counterpart else ()) for key in value.keys]
        keys += [key for value in symptom.weights for twin in twinning.twins(value, False)[:1] for key in twin.keys]
    else:
        makers = (twin.maker for value in symptom.activations for twin in twinning.twins(value, False) if twin.maker)
        keys = [key for maker in makers for weight in maker.weights for key in weight.keys]
    return list(dict.fromkeys(keys))


def _caller(twinning: Twinning, operation: Operation) -> Site | None:
    """The innermost call that sets this use of a line apart from those that do something else, and are right."""
    steps, wrong = defaultdict[tuple[Site, ...], set[object]](set), {operation.calls}
    for each in (each for each in twinning.port.operations if each.site == operation.site and each.activations):
        numbers = [value.elements.item() for value in each.operands if value.size == 1 and not value.role]
        steps[each.calls].add((each.name, *numbers))
        wrong |= set() if twinning.is_cleared(each) else {each.calls}
    right = [calls for calls in steps if calls not in wrong]
    if not right or any(steps[calls] == steps[operation.calls] for calls in right):
        return None
    return next((site for site in operation.calls if not any(site in calls for calls in right)), None)
