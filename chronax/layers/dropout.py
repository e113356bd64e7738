"""Dropout."""

from flax import nnx


class Dropout(nnx.Dropout):
    """`nnx.Dropout` with a checked rate. It follows `.train()` and `.eval()`, unless called with `deterministic=`."""

    def __init__(self, rate: float, *, rngs: nnx.Rngs) -> None:
        if not 0 <= rate <= 1:
            raise ValueError(f"A dropout rate must be between 0 and 1, got {rate}.")
        super().__init__(rate, rngs=rngs if rate else None)
