"""Says how far a long comparison has come."""

import sys
import time
from collections.abc import Iterator, Sequence
from typing import TypeVar

T = TypeVar("T")
_QUIET_SECONDS = 10


def track(items: Sequence[T], what: str) -> Iterator[T]:
    """Yields `items`, with a line on standard error every few seconds. A quick job prints nothing."""
    start = last = time.monotonic()
    for done, item in enumerate(items):
        if (now := time.monotonic()) - last > _QUIET_SECONDS:
            print(f"parity: {done} of {len(items)} {what} done in {now - start:.0f} s", file=sys.stderr, flush=True)
            last = now
        yield item
