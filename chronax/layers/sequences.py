"""The shape check that layers over sequences share."""

import jax


def check_sequence(name: str, x: jax.Array, channels: int) -> None:
    """Raises unless `x` is `[B, L, channels]` with at least one step."""
    if x.ndim != 3 or x.shape[1] < 1 or x.shape[2] != channels:
        raise ValueError(f"{name} must be [batch, length, {channels}], with at least one step, got {x.shape}.")
