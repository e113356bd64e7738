"""Chooses configs. Each costs several compilations, so of the many that Hypothesis draws, a covering few are run."""

import contextlib
import dataclasses
import itertools
import random
import time
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import hypothesis
from hypothesis import strategies as st
from hypothesis.database import InMemoryExampleDatabase
from hypothesis.errors import NoSuchExample, Unsatisfiable

from parity.cases.profiles import Profile

Config = Any

_POOL = 120
_TRIES = 30 * _POOL  # a strategy may reject most of what it draws
_BYTES = 2048
_FEW_VALUES = 3  # an integer option with no more is covered value by value
_SHRINK_SECONDS = 120
_SETTINGS = hypothesis.settings(
    database=None,
    deadline=None,
    derandomize=False,
    phases=[hypothesis.Phase.generate],
    suppress_health_check=list(hypothesis.HealthCheck),
    verbosity=hypothesis.Verbosity.quiet,
    report_multiple_bugs=False,
)


class _Fails(Exception):
    """Tells Hypothesis that a config fails."""


def draw_pool(configs: st.SearchStrategy[Config], seed: int, size: int = _POOL) -> list[Config]:
    """The simplest config, and then those that a stream of random bytes gives.

    Hypothesis's own generator mixes in the literals of whichever modules are imported. With it, one seed would give
    other configs in another selection of tests, or on another xdist worker.
    """
    drawn = _simplest(configs)
    if drawn:
        test = hypothesis.settings(_SETTINGS)(hypothesis.given(configs)(lambda config: drawn.append(config)))
        for data in itertools.takewhile(lambda _: len(drawn) < size, _streams(seed)):
            test.hypothesis.fuzz_one_input(data)  # type: ignore[attr-defined]
    return list({repr(config): config for config in drawn}.values())


def shrink(configs: st.SearchStrategy[Config], seed: int, failing: Config, fails: Callable[[Config], bool]) -> Config:
    """Draws the same pool again, up to `failing`, and lets Hypothesis make that smaller while it still `fails`."""
    known, smallest = {repr(failing): True}, [failing]
    deadline = None  # set once `failing` has been found again

    @hypothesis.settings(
        _SETTINGS, database=InMemoryExampleDatabase(), phases=[hypothesis.Phase.reuse, hypothesis.Phase.shrink]
    )
    @hypothesis.given(configs)
    def test(config: Config) -> None:
        if deadline and repr(config) not in known:
            known[repr(config)] = time.monotonic() < deadline and fails(config)
        if known.get(repr(config)):
            smallest[0] = config
            raise _Fails

    with contextlib.suppress(_Fails):
        for data in _streams(seed):
            test.hypothesis.fuzz_one_input(data)  # type: ignore[attr-defined]
        return next(filter(fails, _simplest(configs)), failing)  # it is a listed example, or the simplest itself
    deadline = time.monotonic() + _SHRINK_SECONDS
    with contextlib.suppress(_Fails):
        test()
    return smallest[0]


def _simplest(configs: st.SearchStrategy[Config]) -> list[Config]:
    settings = hypothesis.settings(_SETTINGS, phases=[hypothesis.Phase.generate, hypothesis.Phase.shrink])
    try:
        return [hypothesis.find(configs, lambda config: True, settings=settings, random=random.Random(0))]
    except (NoSuchExample, Unsatisfiable):
        return []


def _streams(seed: int) -> Iterator[bytes]:
    generator = random.Random(seed)
    return (generator.randbytes(_BYTES) for _ in range(_TRIES))


def cover(
    pool: Sequence[Config], given: Sequence[Config], conditions: Sequence[Callable[[Config], bool]], profile: Profile
) -> list[Config]:
    """Configs from `pool` that, with `given`, hold each value of each option and each condition true and false.

    They also hold each pair of values of the options that the profile pairs. A size counts as 1, odd or even.
    """
    traits: list[set[Any]] = _traits([*given, *pool], conditions)
    pairs = [set(itertools.combinations(sorted(own), 2)) for own in traits]
    values = Counter(name for name, _ in set().union(*traits))
    paired = {
        name
        for name, number in values.items()
        if 1 < number <= profile.pairs_up_to and not name.startswith("condition")
    }
    traits = [
        own | {(a, b) for a, b in both if a[0] != b[0] and paired >= {a[0], b[0]}}
        for own, both in zip(traits, pairs, strict=True)
    ]
    seen, seen_pairs = set().union(*traits[: len(given)]), set().union(*pairs[: len(given)])
    chosen: list[int] = []
    left = list(range(len(given), len(traits)))

    def gain(number: int) -> tuple[int, int, int]:
        degenerate = sum(value in ("1", "0") for _, value in traits[number])  # in which most faults cannot show
        new = len(traits[number] - seen)
        return (new, len(pairs[number] - seen_pairs), -degenerate) if chosen else (-degenerate, new, 0)

    while left:
        if len(chosen) >= profile.fewest_configs and not (profile.covers and any(traits[n] - seen for n in left)):
            break
        chosen.append(best := max(left, key=gain))
        left.remove(best)
        seen |= traits[best]
        seen_pairs |= pairs[best]
    return [pool[number - len(given)] for number in chosen]


def _traits(configs: Sequence[Config], conditions: Sequence[Callable[[Config], bool]]) -> list[set[tuple[str, str]]]:
    fields = [list(_fields(config, "")) for config in configs]
    values = defaultdict(set)
    for name, value in itertools.chain.from_iterable(fields):
        values[name].add(repr(value))

    def trait(name: str, value: Any) -> str:
        if len(values[name]) > _FEW_VALUES and type(value) is int and value > 1:
            return "odd" if value % 2 else "even"
        if type(value) is float and (value == 0 or len(values[name]) > 2 * _FEW_VALUES):
            return "0" if value == 0 else "nonzero"
        return repr(value)

    return [
        {(name, trait(name, value)) for name, value in own}
        | {(f"condition {number}", str(bool(holds(config)))) for number, holds in enumerate(conditions)}
        for config, own in zip(configs, fields, strict=True)
    ]


def _fields(value: Any, name: str) -> Iterator[tuple[str, Any]]:
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        value = {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
    elif hasattr(value, "_asdict") or (isinstance(value, tuple) and not name):
        value = dict(zip(getattr(value, "_fields", itertools.count()), value, strict=False))
    if isinstance(value, Mapping):
        for key, inner in value.items():
            yield from _fields(inner, f"{name}.{key}")
    elif isinstance(value, list | tuple):
        yield f"{name} length", len(value)
        for inner in value:
            yield from _fields(inner, f"{name}[]")
    else:
        yield name, value
