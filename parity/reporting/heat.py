"""Where in a tensor the two sides differ, cut down to a size that a page can show."""

import math
from typing import Any

import numpy as np

from parity.core.tolerance import Difference, element_gaps

_MOST_CELLS = 48  # along each side


def heat_map(found: Difference) -> dict[str, Any] | None:
    """The gaps, with the last axis across and all the others down. A cell holds the largest gap in its `block`."""
    if found.misshapen or not found.expected.size:
        return None
    gaps = np.atleast_2d(element_gaps(found.expected, found.actual))
    gaps = gaps.reshape(-1, gaps.shape[-1])
    block = [math.ceil(size / _MOST_CELLS) for size in gaps.shape]
    cells = gaps
    for axis, step in enumerate(block):
        cells = np.maximum.reduceat(cells, range(0, cells.shape[axis], step), axis)
    return {"cells": cells, "block": block, "wrong": int((gaps > found.allowance).sum()), "elements": gaps.size}
