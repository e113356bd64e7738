"""Chooses configs. Each costs several compilations, so of the many that Hypothesis draws, a covering few are run."""

import dataclasses
import itertools
import random
import time
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any
from unittest import mock

import hypothesis
from hypothesis import strategies as st
from hypothesis.errors import NoSuchExample, Unsatisfiable
from hypothesis.internal.conjecture import providers

from parity.declarations import Config
from parity.gate.profiles import Profile

_POOL = 120
_FEW_VALUES = 3  # an integer option with no more is covered value by value
_SHRINK_SECONDS = 120
_SETTINGS = hypothesis.settings(
    max_examples=_POOL,
    database=None,
    deadline=None,
    derandomize=False,
    phases=[hypothesis.Phase.generate, hypothesis.Phase.shrink],
    suppress_health_check=list(hypothesis.HealthCheck),
    verbosity=hypothesis.Verbosity.quiet,
)


def draw_pool(configs: st.SearchStrategy[Config], seed: int) -> list[Config]:
    pool: dict[str, Config] = {}

    def keep(config: Config) -> bool:
        pool.setdefault(repr(config), config)
        return False

    _find(configs, keep, seed)
    return list(pool.values())


def shrink(configs: st.SearchStrategy[Config], seed: int, failing: Config, fails: Callable[[Config], bool]) -> Config:
    """Draws the same pool again, up to `failing`, and lets Hypothesis make that smaller while it still `fails`."""
    known: dict[str, bool] = {}  # Hypothesis draws the simplest config first, and never again: it is tried at once
    deadline = time.monotonic() + _SHRINK_SECONDS

    def condition(config: Config) -> bool:
        name = repr(config)
        if name == repr(failing):
            known[name] = True
        elif name not in known and (not known or repr(failing) in known):
            known[name] = time.monotonic() < deadline and fails(config)
        return known.get(name, False)

    found = _find(configs, condition, seed)
    return failing if found is None else found


def _find(configs: st.SearchStrategy[Config], condition: Callable[[Config], bool], seed: int) -> Config:
    # Hypothesis mixes in the literals of whichever modules are imported, and has no switch for that. With them, the
    # same seed would give other configs in another selection of tests, or on another xdist worker.
    no_literals = mock.patch.multiple(
        providers, _get_local_constants=providers.Constants, CONSTANTS_CACHE={}, create=True
    )
    try:
        with no_literals:
            return hypothesis.find(configs, condition, settings=_SETTINGS, random=random.Random(seed))
    except (NoSuchExample, Unsatisfiable):
        return None


def cover(
    pool: Sequence[Config], given: Sequence[Config], conditions: Sequence[Callable[[Config], bool]], profile: Profile
) -> list[Config]:
    """Configs from `pool` that, with `given`, hold each value of each option and each condition true and false.

    A size counts as 1, odd or even. Between configs that add as much, the one that adds more pairs of values wins.
    """
    traits = _traits([*given, *pool], conditions)
    pairs = [set(itertools.combinations(sorted(own), 2)) for own in traits]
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
