"""Keeps the caller's random generators as they were, whatever the modules under test do to them."""

import contextlib
import gc
import random
from collections.abc import Iterator

import numpy as np
import torch


@contextlib.contextmanager
def isolated(seed: int = 0) -> Iterator[None]:
    """Seeds the global generators, turns torch's gradients on, and afterwards puts everything back."""
    states = random.getstate(), np.random.get_state(), torch.get_rng_state()
    random.seed(seed)
    np.random.seed(seed % 2**32)
    torch.default_generator.manual_seed(seed)
    try:
        with torch.inference_mode(False), torch.enable_grad():
            yield
    finally:
        random.setstate(states[0])
        np.random.set_state(states[1])
        torch.set_rng_state(states[2])


@contextlib.contextmanager
def fewer_collections() -> Iterator[None]:
    """Tracing makes so many objects that, at Python's own pace, collecting garbage takes a seventh of the time."""
    thresholds = gc.get_threshold()
    gc.set_threshold(50_000, 20, 20)
    try:
        yield
    finally:
        gc.set_threshold(*thresholds)
