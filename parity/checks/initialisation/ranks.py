"""The exact rank-sum test of Wilcoxon, Mann and Whitney. It assumes nothing about the two samples' distribution."""

import functools
import math

import numpy as np


def chance(first: np.ndarray, second: np.ndarray, margin: float = 0) -> float:
    """At most this often are independent samples of one distribution as far apart as these, in either direction.

    Values within `margin` of each other never count as apart, so ties and rounding only make the result larger.
    """
    gaps = first[:, None] - second
    in_order = int(max((gaps > margin).sum(), (gaps < -margin).sum()))
    return min(1.0, 2 * _at_most(len(first), len(second))[gaps.size - in_order])


@functools.cache
def _at_most(m: int, n: int) -> list[float]:
    """For each k, the share of the orderings of m and n values in which at most k pairs are out of order.

    The counts are the coefficients of the product over i ≤ m of (1 - q^(n+i)) / (1 - q^i).
    """
    counts = np.zeros(m * n + 1, object)
    counts[0] = 1
    for i in range(1, m + 1):
        counts[n + i :] = counts[n + i :] - counts[: -(n + i)]
        for start in range(i):
            counts[start::i] = counts[start::i].cumsum()
    orderings = math.comb(m + n, m)
    return [count / orderings for count in counts.cumsum()]
