"""Works out which other shapes the reference takes."""

import copy
from collections.abc import Collection, Iterator

from parity.cases.drawing import CaseSource
from parity.cases.informant import Informant, accepted
from parity.cases.inputs import Axis, Floats, Mask, described, resized
from parity.core.case import Inputs
from parity.core.numerics import Precision
from parity.core.runs import Run

LONG = 260  # past the usual windows and tables of distances
PAST_WHOLE_NUMBERS = {Precision.BFLOAT16: 600, Precision.FLOAT16: 2100}  # they hold them up to 256 and 2,048
# A longer input may make the reference compute this many numbers, and run this many operators. An example that is
# already larger may still be doubled once.
MOST_WORK, MOST_STEPS = 40_000_000, 2500
_WORK_IN_HALF = 4 * MOST_WORK

Group = tuple[Axis, ...]  # axes that must have one length


class Shapes:
    """The *free* axes of `spec`: those that the reference takes in another length, each with those that follow it.

    With `only`, they are sought among those axes of the main input: the first of floats, if there is one.
    """

    def __init__(
        self, reference: Informant, cases: CaseSource, spec: Inputs, mode: str, only: Collection[int] | None = None
    ) -> None:
        self._only = only
        self._reference, self._cases, self.spec, self._mode = reference, cases, spec, mode
        leaves = described(spec)
        names = sorted(leaves, key=lambda name: not isinstance(leaves[name], Floats))
        self._lengths = {(name, axis): size for name in names for axis, size in enumerate(leaves[name].shape)}
        self._sequences = [name for name in names if len(leaves[name].shape) > 2]
        self.groups = list(self._free_axes(names[0])) if names and self.run({}) else []

    def length(self, group: Group) -> int:
        return self._lengths[group[0]]

    def with_length(self, group: Group, length: int) -> Inputs:
        return resized(self.spec, dict.fromkeys(group, length))

    def run(self, sizes: dict[Axis, int], mode: str | None = None) -> Run | None:
        spec = resized(self.spec, sizes)
        if any(not isinstance(leaf, Mask) and not leaf.fits_its_form for leaf in described(spec).values()):
            return None
        return accepted(self._reference, self._cases.draw(spec, "normal", mode or self._mode, 0, gradients=False))

    def variants(self) -> Iterator[Inputs]:
        """Each free axis alone, odd for even or the reverse; then a batch of one; then the other axes of size 1."""
        yield from (self.with_length(group, _other(self.length(group))) for group in self.groups)
        for is_batch in (True, False):
            ones = {axis: 1 for group in self.groups if (group[0][1] == 0) == is_batch for axis in group}
            if any(self._lengths[axis] > 1 for axis in ones) and self.run(ones):
                yield resized(self.spec, ones)

    def past(self, wanted: int) -> Iterator[tuple[Inputs, int]]:
        """For each free axis but the batch: one sample that is as near to `wanted` long as can be, and its length."""
        batch = {axis: 1 for group in self.groups if group[0][1] == 0 for axis in group}
        one = copy.copy(self)
        one.spec = resized(self.spec, batch) if self.run(batch) else self.spec
        for group in [group for group in self.groups if group[0][1]] or self.groups:
            length = one.longest(group, wanted, _WORK_IN_HALF)
            yield from [(one.with_length(group, length), length)] if length > self.length(group) else []

    def longest(self, group: Group, wanted: int, most_work: int = MOST_WORK) -> int:
        """The length nearest to `wanted` that the reference takes for `group`, within the budget."""
        length, run, loops = self.length(group), self.run({}), False
        while run and length < wanted:
            longer = min(2 * length, wanted)
            growth = longer / length
            is_too_much = run.work * growth**2 > most_work or (loops and run.steps * growth > MOST_STEPS)
            if is_too_much and length > self.length(group):
                break
            if not (after := self.run(dict.fromkeys(group, longer))):
                return self._last_taken(group, length, longer)
            length, run, loops = longer, after, after.steps > run.steps
        return length

    def _last_taken(self, group: Group, taken: int, refused: int) -> int:
        while refused - taken > 1:
            middle = (taken + refused) // 2
            taken, refused = (middle, refused) if self.run(dict.fromkeys(group, middle)) else (taken, middle)
        return taken

    def _free_axes(self, main: str) -> Iterator[Group]:
        taken: set[Axis] = set()
        for axis, length in self._lengths.items():
            if self._only is not None and (axis[0] != main or axis[1] not in self._only):
                continue
            if axis in taken or (length == 1 and axis[0] != main) or self._may_be_tied(axis):
                continue
            same = [other for other, size in self._lengths.items() if size == length and other not in taken]
            elsewhere = [other for other in same if other[0] != axis[0]]
            in_line = [other for other in elsewhere if other[1] == axis[1]]
            for followers in dict.fromkeys(map(tuple, (in_line or elsewhere, elsewhere, [], same))):
                group = tuple(dict.fromkeys([axis, *followers]))
                if self.run(dict.fromkeys(group, _other(length))):
                    taken.update(group)
                    yield group
                    break

    def _may_be_tied(self, axis: Axis) -> bool:
        """Whether another sequence has another length, and the reference needs one of the two to be the longer."""
        others = [
            (name, axis[1])
            for name in self._sequences
            if self._lengths[axis] not in [size for (each, _), size in self._lengths.items() if each == name]
            and (name, axis[1]) in self._lengths
        ]

        def shortened(axis: Axis) -> Run | None:
            return self.run({other: 2 for other, size in self._lengths.items() if size == self._lengths[axis]})

        return any(not shortened(each) for each in (others and [axis, *others]))


def _other(length: int) -> int:
    """A length of the other parity, and never 1, which could broadcast against a weight."""
    return length - 1 if length > 2 else length + 1
