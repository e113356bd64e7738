"""Keeps a check within the machine's memory. A copy of a large model's weights takes as much as all else together."""

import ctypes
import platform
import weakref
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any, ClassVar

import numpy as np
import psutil

# The most that a check takes for each parameter, with gradients and without, beside the user's two float32 models.
BYTES_A_PARAMETER = {True: 52, False: 22}
_FIXED = 5 * 10**8  # bytes for a large model's compiled programs and its longest input
# What the search for a fault's place and cause takes on top of the case that showed it.
_BYTES_TO_LOCATE = {True: 80, False: 20}
_GROUP = Path("/sys/fs/cgroup")
_SMALL = 2**25  # bytes. A smaller cache is not worth emptying.


def available() -> int:
    """The bytes that this process can still take. A container may have a limit below the machine's."""
    free = psutil.virtual_memory().available
    limit = (_GROUP / "memory.max").read_text().strip() if (_GROUP / "memory.max").exists() else ""
    return min(free, int(limit) - psutil.Process().memory_info().rss) if limit.isdigit() else free


def too_large(parameters: int, gradients: bool) -> str | None:
    """Says what would fit, if a check of this many parameters would not."""
    free, fixed = available(), _FIXED if 4 * parameters > _SMALL else 0
    needs = {flag: parameters * size + fixed for flag, size in BYTES_A_PARAMETER.items()}
    if needs[gradients] <= free:
        return None
    advice = f"With gradients=False it needs {needs[False] / 1e9:.1f} GB, which fits."
    if needs[False] > free:
        most = (f"{max(free - fixed, 0) / size:,.0f}" for size in BYTES_A_PARAMETER.values())
        advice = "A model of {} parameters would fit, or {} with gradients=False. Try fewer layers.".format(*most)
    return (
        f"A check of {parameters:,} parameters needs about {needs[gradients] / 1e9:.1f} GB, and {free / 1e9:.1f} GB "
        f"are free. {advice}"
    )


def too_large_to_locate(weights: Mapping[str, np.ndarray], gradients: bool) -> str | None:
    """Says what is lacking, if the search for a fault would not fit beside what is held now."""
    if not is_large(weights):
        return None
    release()
    free, needs = available(), sum(value.size for value in weights.values()) * _BYTES_TO_LOCATE[gradients] + _FIXED
    if needs <= free:
        return None
    return (
        f"The search for a fault's line and cause needs about {needs / 1e9:.1f} GB more, and {free / 1e9:.1f} GB are "
        "free. So a fault is placed at the first tensor that differs."
    )


def is_large(weights: Mapping[str, np.ndarray]) -> bool:
    return sum(value.nbytes for value in weights.values()) > _SMALL


def release() -> None:
    """Gives back the memory that is no longer used. glibc would keep it in pieces that fit nothing else."""
    if platform.libc_ver()[0] == "glibc":
        ctypes.CDLL(None).malloc_trim(0)


def make_room(weights: Mapping[str, np.ndarray]) -> None:
    """If `weights` are large, empties every `Spare`."""
    if is_large(weights):
        Spare().turn_to(weights, alone=True)


class Spare(dict[Any, Any]):
    """A cache of what was made of some `weights`. It is emptied when a copy of large weights needs the room."""

    _all: ClassVar[list[weakref.ref["Spare"]]] = []

    def __init__(self) -> None:
        super().__init__()
        self.weights: Mapping[str, np.ndarray] | None = None
        self._is_large = False
        self._all[:] = [*(each for each in self._all if each() is not None), weakref.ref(self)]

    def turn_to(self, weights: Mapping[str, np.ndarray], *, alone: bool) -> None:
        """Empties this cache for `weights`. Large ones empty those for other weights too; or all, if `alone`."""
        self._is_large = is_large(weights)
        others = (each() for each in self._all) if self._is_large else ()
        caches = [self, *(each for each in others if each is not None and (alone or each.weights is not weights))]
        is_worth_it = any(caches) or self.weights is None
        for cache in caches:
            cache.clear()
            cache.weights = None
        self.weights = weights
        if is_worth_it and self._is_large:
            release()

    @classmethod
    def empty_large(cls) -> None:
        """At the end of a check. Python would only free them when it next collects its garbage."""
        caches = [cache for each in cls._all if (cache := each()) and cache._is_large]
        for cache in caches:
            cache.clear()
        if caches:
            release()


class Remade(Mapping[str, np.ndarray]):
    """The weights that `make` gives. Only the latest two sets are kept, and of large ones only one."""

    _made: ClassVar[dict[int, tuple["Remade", Mapping[str, np.ndarray]]]] = {}

    def __init__(self, make: Callable[[], Mapping[str, np.ndarray]]) -> None:
        self._make = make

    def __getitem__(self, key: str) -> np.ndarray:
        return self._weights()[key]

    def __iter__(self) -> Iterator[str]:
        return iter(self._weights())

    def __len__(self) -> int:
        return len(self._weights())

    def _weights(self) -> Mapping[str, np.ndarray]:
        if id(self) not in self._made:
            self._forget()
            weights = self._make()
            self._forget()
            self._made[id(self)] = self, weights
        return self._made[id(self)][1]

    @classmethod
    def _forget(cls, keep: int = 1) -> None:
        for number, (name, (_, weights)) in enumerate(reversed(list(cls._made.items()))):
            if number >= keep or is_large(weights):
                del cls._made[name]
                make_room(weights)  # what was made of them goes too

    @classmethod
    def forget_all(cls) -> None:
        cls._forget(keep=0)
