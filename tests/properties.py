"""Settings and strategies for property-based tests, which are seeded and quick."""

import numpy as np
from hypothesis import HealthCheck, settings
from hypothesis import strategies as st


def seeded(examples=60):
    return settings(
        derandomize=True, database=None, deadline=None, max_examples=examples, suppress_health_check=list(HealthCheck)
    )


seeds = st.integers(0, 2**16)


def shapes(fewest=1, most=3, largest=3):
    return st.lists(st.integers(1, largest), min_size=fewest, max_size=most).map(tuple)


def values(seed, shape):
    return np.random.default_rng(seed).standard_normal(shape)
