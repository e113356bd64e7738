"""Moves arrays between torch, JAX and NumPy."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import torch

from parity.core.numerics import is_inexact

# Floats that NumPy lacks cross as integers of the same width, so that no bit changes.
_EXTENDED = {
    getattr(torch, name): np.dtype(getattr(jnp, name))
    for name in ("bfloat16", "float8_e4m3fn", "float8_e4m3fnuz", "float8_e5m2", "float8_e5m2fnuz")
}
_INTEGERS = {1: torch.int8, 2: torch.int16}


def to_numpy(value: Any) -> Any:
    """The same bits as a NumPy array, which is a view where it can be. What is not an array is returned as it is."""
    if not isinstance(value, torch.Tensor):
        is_numeric = isinstance(value, jax.Array) and not jax.dtypes.issubdtype(value.dtype, jax.dtypes.prng_key)
        return np.asarray(value) if is_numeric else value
    tensor = value.detach().to_padded_tensor(0) if value.is_nested else value
    tensor = tensor if tensor.layout is torch.strided else tensor.detach().to_dense()
    if tensor.dtype in _EXTENDED:
        return tensor.detach().view(_INTEGERS[tensor.itemsize]).numpy(force=True).view(_EXTENDED[tensor.dtype])
    return tensor.numpy(force=True)


def to_torch(array: np.ndarray) -> torch.Tensor:
    """The same bits as a tensor: a view, if the array is contiguous and writable."""
    array = array if array.flags.carray else np.require(array, requirements=("C", "W"))
    if array.dtype in _EXTENDED.values():
        return torch.from_numpy(array.view(f"int{8 * array.itemsize}")).view(getattr(torch, array.dtype.name))
    return torch.from_numpy(array)


def snapshot(value: Any) -> Any:
    """A NumPy copy to keep and compute with, in at least float32. What is not an array is returned as it is."""
    array = to_numpy(value)
    if not isinstance(array, np.ndarray):
        return array
    return array.astype(np.float32) if is_inexact(array) and array.itemsize < 4 else np.array(array)


def is_float_tensor(value: Any) -> bool:
    return isinstance(value, torch.Tensor) and (value.is_floating_point() or value.is_complex())
