"""Keeps the caller's random generators and settings as they were, whatever the modules under test do to them."""

import contextlib
import gc
import random
import threading
import warnings
from collections.abc import Iterator
from typing import Any
from unittest import mock

import numpy as np
import torch

from parity.core.memory import Remade, Spare

# torch's default dtype and the global generators belong to the whole process, so checks take turns.
_TURN = threading.RLock()


@contextlib.contextmanager
def isolated(seed: int = 0) -> Iterator[None]:
    """Seeds the global generators and turns torch's gradients on. Afterwards it puts everything back."""
    with _TURN:
        states = random.getstate(), np.random.get_state(), torch.get_rng_state()
        random.seed(seed)
        np.random.seed(seed % 2**32)
        torch.default_generator.manual_seed(seed)
        try:
            with torch.inference_mode(False), torch.enable_grad():
                yield
        finally:
            Remade.forget_all()
            Spare.empty_large()
            random.setstate(states[0])
            np.random.set_state(states[1])
            torch.set_rng_state(states[2])


def quietly() -> contextlib.AbstractContextManager[Any]:
    """Drops warnings, which would be about our probes or a cache. Under `-W error` they would pass for faults."""
    return warnings.catch_warnings(action="ignore")


def float32_limits(library: Any) -> contextlib.AbstractContextManager[Any]:
    """Meanwhile `library.finfo` gives this thread float32's limits for float64.

    Code that takes its epsilon from its dtype then computes the same function in a float64 run as in a float32 one.
    """
    finfo, thread = library.finfo, threading.get_ident()

    def narrowed(*dtype: Any) -> Any:
        limits = finfo(*dtype)
        return finfo(library.float32) if limits.bits == 64 and threading.get_ident() == thread else limits

    return mock.patch.object(library, "finfo", narrowed)


@contextlib.contextmanager
def fewer_collections() -> Iterator[None]:
    """Tracing makes so many objects that, at Python's own pace, collecting garbage takes a seventh of the time."""
    thresholds = gc.get_threshold()
    gc.set_threshold(50_000, 20, 20)
    try:
        yield
    finally:
        gc.set_threshold(*thresholds)
