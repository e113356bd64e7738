"""Pairs the port's draws with the reference's, so that both get the same numbers.

A *reading* says which of the reference's numbers a draw of the port's gets, in what order, and whether mirrored. Any
reading gives the port numbers of the right distribution. So where equal sizes leave several open, one under which the
values agree in every case is as good a proof as any.
"""

import dataclasses
import functools
import itertools
import math
from collections import Counter
from collections.abc import Hashable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from parity.core.layouts import Layout, layouts
from parity.core.runs import Draw

_RATE_ROUNDING = 2e-6
_MOST_COMBINATIONS = 64
# Either can be computed from the other. Gumbel noise, for one, is made from both.
_TRANSLATABLE = {"uniform", "exponential"}


class Source(NamedTuple):
    """Numbers of the reference's for one draw of the port's.

    They are one draw, or several stacked (the port draws under `vmap`), or one of its rows (the port draws in a loop).
    """

    numbers: tuple[int, ...]
    shape: tuple[int, ...]
    row: tuple[int, int] | None = None  # axis and index

    def take(self, draws: Sequence[Draw]) -> np.ndarray:
        variates = [np.asarray(draws[number].variate) for number in self.numbers]
        return variates[0].take(self.row[1], self.row[0]) if self.row else np.stack(variates)


class Binding(NamedTuple):
    """`mirrored` serves a port that draws what to drop, where the reference draws what to keep."""

    source: Source
    layout: Layout
    mirrored: bool = False


Bindings = dict[int, Binding]


class Pairing:
    """The draws of one case. `bindings` maps the number of each paired draw of the port's to its plainest reading."""

    def __init__(self, reference: Sequence[Draw], port: Sequence[Draw]) -> None:
        self._reference, self._port = reference, port
        self.bindings: Bindings = {}
        self._free = [n for n, draw in enumerate(reference) if draw.replayable and not draw.certain]
        for strictness in (2, 1, 0):
            for number in self._open():
                self._pair(number, strictness)
        for number in self._open():
            self._pair_in_parts(number)
        for number in self._open():
            self._translate(number)
        self._sites = _sites(reference), _sites(port)

    @staticmethod
    def of(reference: Sequence[Draw], port: Sequence[Draw]) -> "Pairing":
        """The same object for draws that differ only in their numbers."""
        return _pairing(*(tuple(dataclasses.replace(d, variate=None) for d in draws) for draws in (reference, port)))

    @property
    def unpaired_reference(self) -> list[int]:
        used = {number for binding in self.bindings.values() for number in binding.source.numbers}
        return [n for n, draw in enumerate(self._reference) if n not in used and not draw.certain]

    @property
    def unpaired_port(self) -> list[int]:
        return self._open()

    def translated(self) -> list[tuple[Draw, Draw]]:
        """The paired draws, the reference's and the port's, that are of two families."""
        return [(theirs, ours) for theirs, ours in self._pairs() if theirs.family != ours.family]

    def read(self, readings: Mapping[Hashable, Any]) -> Bindings:
        """`bindings`, with the readings that `remember` kept for an earlier case."""
        numbers, found = {site: n for n, site in enumerate(self._sites[0])}, dict(self.bindings)
        for number, plain in self.bindings.items():
            site = self._sites[1][number]
            sites, kept = readings.get((site, self._port[number].shape, plain.source.shape), ((), plain))
            if sites and all(each in numbers for each in sites):
                found[number] = kept._replace(
                    source=kept.source._replace(numbers=tuple(map(numbers.__getitem__, sites)))
                )
            if readings.get(site) in _mirrorings(self._reference[plain.source.numbers[0]], self._port[number]):
                found[number] = found[number]._replace(mirrored=readings[site])
        is_one_to_one = len({binding.source for binding in found.values()}) == len(found)
        return found if is_one_to_one else self.bindings

    def remember(self, readings: Mapping[Hashable, Any], bindings: Bindings) -> dict[Hashable, Any]:
        """`readings` with `bindings` in it. Draws are known by their sites, so it serves cases with other draws too."""
        kept = dict(readings)
        for number, binding in bindings.items():
            site, sources = self._sites[1][number], tuple(self._sites[0][n] for n in binding.source.numbers)
            kept[site, self._port[number].shape, self.bindings[number].source.shape] = sources, binding
            kept[site] = binding.mirrored
        return kept

    def conflicts(self) -> list[tuple[Draw, Draw]]:
        """The paired draws, the reference's and the port's, that differ in rate or range."""
        return [(theirs, ours) for theirs, ours in self._pairs() if not _mirrorings(theirs, ours)]

    def variates(self, draws: Sequence[Draw], bindings: Bindings) -> list[np.ndarray | None]:
        """For each draw of the port's, its numbers from a run of the reference that made `draws`."""
        found: list[np.ndarray | None] = [None] * len(self._port)
        for number, binding in bindings.items():
            variate = binding.layout.apply(binding.source.take(draws))
            if (family := self._port[number].family) != draws[binding.source.numbers[0]].family:
                found[number] = _translation(variate, family, binding.mirrored)
            else:
                found[number] = 1 - variate if binding.mirrored else variate
        return found

    def neighbours(self, bindings: Bindings, number: int) -> Iterator[Bindings]:
        """`bindings` with one draw, or all the draws of its loop, read in another way or exchanged with a like one."""
        source = bindings[number].source
        loop = [n for n, binding in bindings.items() if binding.source.numbers == source.numbers]
        if number != loop[0]:
            return
        for option in self._options(number, source):
            if option != bindings[number]:
                yield bindings | {n: option._replace(source=bindings[n].source) for n in loop}
        for other, binding in bindings.items():
            if other > number and not source.row and self._exchangeable(number, other, bindings):
                yield bindings | {
                    number: self._options(number, binding.source)[0],
                    other: self._options(other, source)[0],
                }
        if source.row:
            shape = self._reference[source.numbers[0]].shape
            for axis, rows in itertools.product(self._loop_axes(shape, number), (loop, loop[::-1])):
                yield bindings | self._rows(source.numbers[0], axis, rows) if shape[axis] == len(loop) else bindings

    def combinations(self, bindings: Bindings) -> Iterator[Bindings]:
        """Every reading of every draw, if there are few."""
        options = [self._options(number, binding.source) for number, binding in bindings.items()]
        if math.prod(map(len, options)) <= _MOST_COMBINATIONS:
            yield from (dict(zip(bindings, chosen, strict=True)) for chosen in itertools.product(*options))

    def _pairs(self) -> list[tuple[Draw, Draw]]:
        return [(self._reference[b.source.numbers[0]], self._port[n]) for n, b in sorted(self.bindings.items())]

    def _translate(self, number: int) -> None:
        ours = self._port[number]
        for n, theirs in [(n, self._reference[n]) for n in self._free]:
            is_plain = theirs.rate is None and ours.rate is None and layouts(theirs.shape, ours.shape)
            if is_plain and {theirs.family, ours.family} == _TRANSLATABLE:
                self._free.remove(n)
                self.bindings[number] = self._options(number, Source((n,), theirs.shape))[0]
                return

    def _open(self) -> list[int]:
        return [n for n, draw in enumerate(self._port) if n not in self.bindings and not draw.certain]

    def _pair(self, number: int, strictness: int) -> None:
        """First draws in the same module, then like draws anywhere, then draws that differ in rate or range."""
        ours = self._port[number]
        fitting = [
            n
            for n, theirs in ((n, self._reference[n]) for n in self._free)
            if theirs.family == ours.family
            and layouts(theirs.shape, ours.shape)
            and (strictness < 2 or theirs.path == ours.path)
            and (strictness != 1 or _mirrorings(theirs, ours))
        ]
        if fitting:
            best = max(fitting, key=lambda n: _kinship(self._reference[n], ours))
            self._free.remove(best)
            self.bindings[number] = self._options(number, Source((best,), self._reference[best].shape))[0]

    def _pair_in_parts(self, number: int) -> None:
        ours = self._port[number]
        loop = [n for n in self._open() if self._port[n] == ours]
        for n in [n for n in self._free if self._reference[n].family == ours.family and number in loop]:
            theirs = self._reference[n]
            like = [m for m in self._free if _alike(self._reference[m], theirs)]
            count = math.prod(ours.shape) // math.prod(theirs.shape)
            if axes := [axis for axis in self._loop_axes(theirs.shape, number) if theirs.shape[axis] <= len(loop)]:
                self.bindings |= self._rows(n, axes[0], loop[: theirs.shape[axes[0]]])
                self._free.remove(n)
                return
            if count <= len(like) and layouts((count, *theirs.shape), ours.shape) and ours.shape[0] == count:
                self.bindings[number] = self._options(number, Source(tuple(like[:count]), (count, *theirs.shape)))[0]
                self._free = [m for m in self._free if m not in like[:count]]
                return

    def _loop_axes(self, shape: tuple[int, ...], number: int) -> list[int]:
        size = math.prod(self._port[number].shape)
        return [axis for axis, length in enumerate(shape) if length * size == math.prod(shape)]

    def _rows(self, theirs: int, axis: int, loop: Sequence[int]) -> Bindings:
        shape = self._reference[theirs].shape
        row = shape[:axis] + shape[axis + 1 :]
        return {n: self._options(n, Source((theirs,), row, (axis, index)))[0] for index, n in enumerate(loop)}

    def _options(self, number: int, source: Source) -> list[Binding]:
        ours = self._port[number]
        mirrorings = _mirrorings(self._reference[source.numbers[0]], ours) or [False]
        return [Binding(source, layout, m) for m in mirrorings for layout in layouts(source.shape, ours.shape)]

    def _exchangeable(self, number: int, other: int, bindings: Bindings) -> bool:
        first, second = self._port[number], self._port[other]
        return first.path == second.path and _alike(first, second) and not bindings[other].source.row


@functools.lru_cache(maxsize=256)
def _pairing(reference: tuple[Draw, ...], port: tuple[Draw, ...]) -> Pairing:
    return Pairing(reference, port)


def _sites(draws: Sequence[Draw]) -> list[Hashable]:
    """Names each draw by its module, its kind, and how many of that kind the module has made before."""
    seen, sites = Counter[Hashable](), list[Hashable]()
    for draw in draws:
        kind = draw.path, draw.family, draw.rate, draw.span
        sites.append((*kind, seen[kind]))
        seen[kind] += 1
    return sites


def _translation(variate: np.ndarray, family: str, mirrored: bool) -> np.ndarray:
    """An exponential value is -log u for a uniform u, and every u that is drawn is a float32 number."""
    uniform = variate if family == "exponential" else np.exp(-variate).astype(np.float32)
    uniform = np.asarray(1 - uniform if mirrored else uniform, np.float64)
    return -np.log(uniform) if family == "exponential" else uniform


def _alike(first: Draw, second: Draw) -> bool:
    return (first.family, first.shape, first.rate, first.span) == (
        second.family,
        second.shape,
        second.rate,
        second.span,
    )


def _kinship(theirs: Draw, ours: Draw) -> tuple[bool, int]:
    alike = (a == b for a, b in zip(theirs.path.split("."), ours.path.split("."), strict=False))
    return sorted(theirs.shape) == sorted(ours.shape), sum(itertools.takewhile(bool, alike))


def _mirrorings(theirs: Draw, ours: Draw) -> list[bool]:
    """Whether the port can take the reference's numbers as they are, or mirrored. Neither, if the draws conflict."""
    if theirs.rate is not None and ours.rate is not None:
        rates = {False: theirs.rate, True: 1 - theirs.rate}
        return [mirrored for mirrored, rate in rates.items() if abs(rate - ours.rate) <= _RATE_ROUNDING]
    if None not in (theirs.span, ours.span) and theirs.span != ours.span:
        return []
    return [False, True] if "uniform" in (theirs.family, ours.family) else [False]
