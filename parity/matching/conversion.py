"""The user's converter as the weight map. It is NumPy code that cannot be differentiated, so it is probed instead.

Most of its results are *copies*: each element is `slope * w + offset`, for one element w of one of the reference's
tensors. Converting tensors that hold their own numbers shows which. The other results, such as a sum of two biases,
give their gradient along one random direction for each tensor, if they are affine.
"""

import functools
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import ml_dtypes
import numpy as np

from parity.core.case import Arrays
from parity.core.memory import is_large, make_room
from parity.core.numerics import Half, Precision, is_inexact
from parity.core.words import dotted, some
from parity.matching.transfer import Leaves, Transfer

Fill = Callable[[int, np.ndarray], Any]  # gives a tensor's values, from its number and its own values


class Copy(NamedTuple):
    """For each element of a result, the number that its source was given, or -1 if it has none."""

    numbers: np.ndarray
    slope: np.ndarray
    offset: np.ndarray


def state_for(weights: Arrays, aliases: Mapping[str, str], precision: Precision | Half) -> dict[str, np.ndarray]:
    """What a converter gets: copies, which it is free to change. Tied keys share one."""

    def copied(key: str, value: np.ndarray) -> np.ndarray:
        kind = precision.of_weight(key) if isinstance(precision, Half) else precision
        return np.array(value, kind.value[np.iscomplexobj(value)] if is_inexact(value) else None, order="C")

    state = {key: copied(key, value) for key, value in weights.items() if key not in aliases}
    return {key: state[aliases.get(key, key)] for key in weights}


class Conversion(Transfer):
    """`convert` gives the port's tensors for a state dict like `weights`. `aliases` maps tied keys to the first."""

    def __init__(
        self,
        convert: Callable[[dict[str, np.ndarray]], Leaves],
        weights: Arrays,
        aliases: Mapping[str, str],
        gradients: bool,
    ) -> None:
        self._convert, self._weights, self._aliases = convert, weights, aliases
        self._keys = [key for key, x in weights.items() if key not in aliases and x.dtype.kind == "f" and x.size]
        self._complex = [key for key, x in weights.items() if x.dtype.kind == "c" and key not in aliases]
        self._computed: list[Any] = []  # the results that are more than moved
        self._sizes: dict[Any, int] = {}
        found = self._find_sources()
        self.sources = {path: tuple(self._keys[n] for n in sorted(each)) for path, each in found.items() if each}
        holders = {key: tuple(p for p in self.sources if key in self.sources[p]) for key in set(aliases.values())}
        self.untied = [(key, paths) for key, paths in holders.items() if len(paths) > 1 and self._is_copied(key, paths)]
        if gradients:  # now, while no case holds the memory
            self.notes()

    def forward(self, weights: Arrays, precision: Precision | Half | None = None) -> Leaves:
        kind = self.computes_in(weights, precision) if precision is Precision.FLOAT64 else precision
        make_room(weights)
        return self._convert(state_for(weights, self._aliases, kind or Precision.FLOAT64))

    def computes_in(self, weights: Arrays, precision: Precision) -> Precision:
        """Large weights that it only moves are converted in float32, for the same numbers in half the memory."""
        is_exact = (
            not self._computed and is_large(weights) and all(x.itemsize <= 4 for x in weights.values() if is_inexact(x))
        )
        return Precision.FLOAT32 if is_exact else precision

    def backward(self, values: Leaves) -> Arrays:
        found: dict[str, np.ndarray] = {}
        for path in (path for path in values if path in self.sources and path in self._copies):
            _, slope, offset = self._copies[path]
            plain = (np.asarray(values[path], np.float64) - offset) / np.where(slope == 0, 1, slope)
            for key, places, picked in self._parts(path, plain):
                found.setdefault(key, np.full(self._weights[key].size, np.nan))[places] = picked
        whole = {key: x.reshape(self._weights[key].shape) for key, x in found.items() if self._is_whole(key, values)}
        return whole | {alias: whole[key] for alias, key in self._aliases.items() if key in whole}

    def pull_back(self, gradients: Leaves, weights: Arrays) -> Arrays:
        found: dict[str, np.ndarray] = {}
        for path in (path for path in gradients if path in self.sources and path in self._copies):
            gradient, slope = gradients[path], self._copies[path].slope
            for key, places, picked in self._parts(path, gradient if (slope == 1).all() else gradient * slope):
                term = np.bincount(places, picked, self._weights[key].size).astype(gradient.dtype, copy=False)
                found[key] = term.reshape(self._weights[key].shape) + found.get(key, 0)
        for key, (direction, moves) in self._directions.items() if gradients else ():
            along = sum(np.vdot(gradients[path], move) for path, move in moves.items() if path in gradients)
            found[key] = along * direction
        return {key: gradient for key, gradient in found.items() if key not in self._curved}

    def direction(self, key: str) -> np.ndarray | None:
        return self._directions[key][0] if key in self._directions else None

    def rounded(self) -> list[str]:
        results = self.forward(self._weights) if self._computed else {}
        return [dotted(path) for path in self._computed if results[path].itemsize < 8]

    def notes(self) -> list[str]:
        notes = []
        if curved := [*self._curved, *self._complex]:
            notes.append(f"The converter is not affine in {some(curved)}, so those were checked on values only.")
        if mixed := some(list(self._directions)):
            notes.append(f"The converter mixes the elements of {mixed}, so each gradient was checked in one direction.")
        return notes

    def _probe(self, fill: Fill, precision: Precision) -> Leaves:
        filled = {
            key: np.broadcast_to(np.asarray(fill(n, self._weights[key]), precision.value[0]), self._weights[key].shape)
            for n, key in enumerate(self._keys)
        }
        with np.errstate(all="ignore"):
            return {p: x for p, x in self.forward({**self._weights, **filled}, precision).items() if is_inexact(x)}

    def _find_sources(self) -> dict[Any, set[int]]:
        """Tensors that are filled with one number each show the sources of copies. NaN shows those of the rest."""
        copies, others = self._read(lambda number, x: number, len(self._keys), Precision.FLOAT32)
        found = {path: set(np.unique(copy.numbers).tolist()) - {-1} for path, copy in copies.items()}
        found |= {path: set() for path in others}
        scaled = (
            path for path, copy in copies.items() if not np.isin(copy.slope, (0, 1, -1)).all() or copy.offset.any()
        )
        self._computed = [*others, *(path for path in scaled if found[path])]

        def search(numbers: Sequence[int], paths: Collection[Any]) -> None:
            results = self._probe(lambda n, x: np.nan if n in numbers else 1, Precision.FLOAT32)
            if hit := [path for path in paths if np.isnan(results[path]).any()]:
                for path in hit if len(numbers) == 1 else ():
                    found[path].update(numbers)
                for part in (numbers[: len(numbers) // 2], numbers[len(numbers) // 2 :]) if len(numbers) > 1 else ():
                    search(part, hit)

        if others:
            search(range(len(self._keys)), others)
        return found

    def _read(self, number: Fill, count: int, precision: Precision) -> tuple[dict[Any, Copy], list[Any]]:
        """The results that are copies, with the `number` of each element's source, and the paths of the others.

        A converter may round, so numbers are written in digits that the narrowest of its results can hold.
        """

        def probe(fill: Fill) -> dict[Any, np.ndarray]:
            results = dict(self._probe(fill, precision))
            self._sizes.update({path: x.size for path, x in results.items()})
            epsilons.update({path: float(ml_dtypes.finfo(x.dtype).eps) for path, x in results.items()})
            return {path: _collapsed(results.pop(path)) for path in list(results)}

        epsilons: dict[Any, float] = {}
        offsets = probe(lambda n, x: 0)
        slopes = {path: _wide(x) - offsets[path] for path, x in probe(lambda n, x: 1).items()}
        poisoned = probe(
            lambda n, x: np.nan
        )  # a slope of zero may also be a sum of slopes, as when a mean is taken off
        mixing = {path for path, slope in slopes.items() if (np.isnan(poisoned[path]) & (slope == 0)).any()}
        base = int(min(1 / (16 * max(epsilons.values(), default=1e-7)), 2**31))
        numbers: dict[Any, Any] = dict.fromkeys(slopes, 0)
        with np.errstate(all="ignore"):
            for place in _places(base, count):
                digits = probe(lambda n, x, place=place: number(n, x) // place % base)  # type: ignore[misc]
                for path, slope in slopes.items():
                    digit = np.nan_to_num(np.where(slope == 0, 0, (_wide(digits.pop(path)) - offsets[path]) / slope))
                    numbers[path] = (numbers[path] + place * np.clip(digit.round(), 0, base)).astype(
                        np.min_scalar_type(-count - 1)
                    )
            copies, check = {}, probe(lambda n, x: _scattered(number(n, x)))
            for path, slope in slopes.items():
                wanted = slope * _scattered(numbers[path])
                limit = 4 * max(epsilons[path], precision.epsilon) * (np.abs(wanted) + np.abs(_wide(offsets[path])))
                if (np.abs(wanted + offsets[path] - check.pop(path)) <= limit).all() and 0 <= numbers[path].min(
                    initial=0
                ) <= numbers[path].max(initial=0) < count:
                    copies[path] = Copy(np.where(slope == 0, -1, numbers[path]), slope, _wide(offsets[path]))
        copies = {path: copy for path, copy in copies.items() if path not in mixing}
        return copies, [path for path in slopes if path not in copies]

    @functools.cached_property
    def _starts(self) -> np.ndarray:
        """The elements of all the tensors are numbered in one run. This is the first number of each."""
        return np.cumsum([0, *(self._weights[key].size for key in self._keys)])

    @functools.cached_property
    def _copies(self) -> dict[Any, Copy]:
        def numbered(number: int, x: np.ndarray) -> np.ndarray:
            return np.arange(*self._starts[number : number + 2]).reshape(x.shape)

        return self._read(numbered, int(self._starts[-1]), Precision.FLOAT64)[0]

    def _parts(self, path: Any, values: np.ndarray) -> Iterator[tuple[str, np.ndarray, np.ndarray]]:
        """For each source of a copy: its key, the flat places in it, and the `values` that are from there."""
        numbers, flat = np.broadcast_to(self._copies[path].numbers, values.shape).ravel(), values.ravel()
        order = np.argsort(numbers, kind="stable") if len(self.sources[path]) > 8 else None
        ordered = None if order is None else numbers[order]
        for key in self.sources[path]:
            start, stop = self._starts[(number := self._keys.index(key)) : number + 2]
            if order is None or ordered is None:
                chosen: Any = (start <= numbers) & (numbers < stop)
            else:
                chosen = order[slice(*np.searchsorted(ordered, [start, stop]))]
            yield key, numbers[chosen] - start, flat[chosen]

    def _is_copied(self, key: str, paths: Collection[Any]) -> bool:
        """Whether these results hold more than one whole copy of the tensor."""
        return sum(self._sizes[path] for path in paths if self.sources[path] == (key,)) > self._weights[key].size

    def _is_whole(self, key: str, paths: Collection[Any]) -> bool:
        seen = np.zeros(self._weights[key].size, bool)
        for path in (path for path in paths if key in self.sources.get(path, ()) and path in self._copies):
            for _, places, _ in (p for p in self._parts(path, self._copies[path].numbers) if p[0] == key):
                seen[places] = True
        return bool(seen.all())

    @functools.cached_property
    def _mixed(self) -> list[Any]:
        return [path for path in self.sources if path not in self._copies]

    @functools.cached_property
    def _curved(self) -> list[str]:
        """The keys that fill a result which is not affine: one whose value halfway is not the mean of its ends."""
        if not self._mixed:
            return []

        def at(share: float) -> Leaves:
            results = self._probe(
                lambda n, x: share * _noise(n, x, 0) + (1 - share) * _noise(n, x, 1), Precision.FLOAT64
            )
            return {path: results[path] for path in self._mixed}

        first, middle, last = at(0), at(0.5), at(1)
        with np.errstate(all="ignore"):
            gaps = {p: np.abs(first[p] + last[p] - 2 * middle[p]).max() / np.abs(middle[p]).max() for p in self._mixed}
        return list(dict.fromkeys(key for path in self._mixed if not gaps[path] < 1e-13 for key in self.sources[path]))

    @functools.cached_property
    def _directions(self) -> dict[str, tuple[np.ndarray, Leaves]]:
        """For each key that fills a mixed and affine result: a unit vector, and how the results move along it."""
        keys = dict.fromkeys(key for path in self._mixed for key in self.sources[path] if key not in self._curved)
        found: dict[str, tuple[np.ndarray, Leaves]] = {}
        zero = self._probe(lambda n, x: 0, Precision.FLOAT64) if keys else {}
        for key in keys:
            number = self._keys.index(key)
            signs = np.sign(_noise(number, self._weights[key], 2))
            moved = self._probe(lambda n, x, signs=signs, own=number: signs if n == own else 0, Precision.FLOAT64)  # type: ignore[misc]
            moves = {p: (moved[p] - zero[p]) / signs.size**0.5 for p in self.sources if key in self.sources[p]}
            found[key] = signs / signs.size**0.5, moves
        return found


def _places(base: int, count: int) -> Iterator[int]:
    place = 1
    while place < max(count, 2):
        yield place
        place *= base


def _scattered(numbers: Any) -> np.ndarray:
    """A value for each number that has no order to it. It has either sign and any size, so a clip or an `abs` shows."""
    mixed = (np.asarray(numbers).astype(np.uint32) + np.uint32(1)) * np.uint32(2654435761)
    mixed = (mixed ^ (mixed >> 15)) * np.uint32(2246822519) >> 20
    return ((mixed % 256).astype(np.float32) - 127.5) * np.float32(2) ** ((mixed >> 8) % 8).astype(np.float32) / 512


def _noise(number: int, like: np.ndarray, seed: int) -> np.ndarray:
    return np.random.default_rng([seed, number]).standard_normal(like.shape)


def _collapsed(array: np.ndarray) -> np.ndarray:
    """`array` with length 1 on each axis along which it does not change."""
    for axis in range(array.ndim) if array.size else ():
        first = array.take([0], axis)
        if np.array_equal(first, array.take([-1], axis), equal_nan=True) and (
            np.isnan(array).all() or (array == first).all()
        ):
            array = first
    return array


def _wide(array: np.ndarray) -> np.ndarray:
    return np.asarray(array, np.float64 if array.dtype.kind != "c" else None)
