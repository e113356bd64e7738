"""Reads a model's inputs from its windows, and refuses those that do not fit."""

from collections.abc import Mapping
from typing import Any

import jax
import jax.numpy as jnp


def read(windows: Mapping[str, Any], key: str, *shape: int | None) -> jax.Array:
    """`windows[key]`, which must have `shape`. `None` stands for any size."""
    value = windows.get(key)
    wanted = f"[{', '.join('any' if size is None else str(size) for size in shape)}]"
    if value is None:
        raise ValueError(f"The model was built to take {key} of shape {wanted}, but the windows have none.")
    if value.ndim != len(shape) or any(size not in (None, got) for size, got in zip(shape, value.shape, strict=True)):
        raise ValueError(f"The model was built to take {key} of shape {wanted}, got {list(value.shape)}.")
    return jnp.asarray(value)


def exogenous(windows: Mapping[str, Any], key: str, *shape: int | None) -> jax.Array | None:
    """As `read`, but `None` if `shape` holds a 0: the model was built without that kind, so it must not be given."""
    if 0 not in shape:
        return read(windows, key, *shape)
    if (value := windows.get(key)) is not None and value.size:
        raise ValueError(f"The model was built without {key}, got one of shape {list(value.shape)}. Set {key}_size.")
    return None
