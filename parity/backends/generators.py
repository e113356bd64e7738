"""Python's and NumPy's generators. The harness cannot replay what they give, so it must at least see them used."""

import contextlib
import random
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np

GLOBAL = {"Python's global generator": random, "NumPy's global generator": np.random}
OWN = "a Python or NumPy generator"
KINDS = (random.Random, np.random.RandomState, np.random.Generator)
# With these values of `luck`, the first numbers that the global generators give are the lowest, or the highest.
LOWEST, HIGHEST = -1, -2
_FORCED_WORDS = {LOWEST: 0, HIGHEST: 0x12DD9BB3}  # the Mersenne Twister turns these into all zeros, and all ones
_FORCED = 128


@contextlib.contextmanager
def watching(own: Iterable[Any], seed: int = 0, luck: int = 0) -> Iterator[list[str]]:
    """Yields a list that afterwards names the generators which were used. All are left as they were."""
    own, used = list(own), list[str]()
    outside = [(generator, _state(generator)) for generator in (*GLOBAL.values(), *own)]
    words = np.random.default_rng([seed, 6, abs(luck)]).integers(2**32, size=624, dtype=np.uint32)
    if luck in _FORCED_WORDS:
        words[:_FORCED] = _FORCED_WORDS[luck]
    random.setstate((3, (*words.tolist(), 0), None))
    np.random.set_state(("MT19937", words, 0, 0, 0.0))
    watched = [(name, generator, _state(generator)) for name, generator in (*GLOBAL.items(), *((OWN, g) for g in own))]
    try:
        yield used
        used += dict.fromkeys(name for name, generator, state in watched if not _same(_state(generator), state))
    finally:
        for generator, state in outside:
            _restore(generator, state)


def _state(generator: Any) -> Any:
    if isinstance(generator, np.random.Generator):
        return generator.bit_generator.state
    return generator.getstate() if hasattr(generator, "getstate") else generator.get_state(legacy=False)


def _restore(generator: Any, state: Any) -> None:
    if isinstance(generator, np.random.Generator):
        generator.bit_generator.state = state
    else:
        (generator.setstate if hasattr(generator, "setstate") else generator.set_state)(state)


def _same(first: Any, second: Any) -> bool:
    if isinstance(first, dict):
        return all(_same(first[key], second[key]) for key in first)
    return np.array_equal(first, second) if isinstance(first, np.ndarray) else first == second
