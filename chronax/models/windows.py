"""What every neuralforecast model is called with."""

from typing import NotRequired, TypedDict

import jax


class Windows(TypedDict):
    """A batch of B windows of L steps, to be forecast h steps ahead. An unused kind is absent or `None`.

    | Key | Univariate | Multivariate, N series | Recurrent, T steps |
    |---|---|---|---|
    | `insample_y`, `insample_mask` | `[B, L, 1]` | `[B, L, N]` | `[B, T, 1]` |
    | `futr_exog` | `[B, L + h, F]` | `[B, F, L + h, N]` | `[B, T, F]` |
    | `hist_exog` | `[B, L, X]` | `[B, X, L, N]` | `[B, T, X]` |
    | `stat_exog` | `[B, S]` | `[N, S]` | `[B, S]` |
    """

    insample_y: jax.Array
    insample_mask: NotRequired[jax.Array | None]
    futr_exog: NotRequired[jax.Array | None]
    hist_exog: NotRequired[jax.Array | None]
    stat_exog: NotRequired[jax.Array | None]
