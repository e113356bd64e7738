"""The safetensors file under a recording: named arrays, and a few strings."""

import hashlib
from collections.abc import Mapping

import numpy as np

_COMPLEX = "complex/"


class Tensors:
    """Arrays by name. Equal ones are kept once, and a complex one as its parts along a last axis of 2."""

    def __init__(self, arrays: Mapping[str, np.ndarray] | None = None) -> None:
        self.arrays = dict(arrays or {})
        self._names: dict[bytes, str] = {}

    def put(self, name: str, array: np.ndarray) -> str:
        """Returns the name under which `array` is kept."""
        if (digest := _digest(array)) not in self._names:
            if np.iscomplexobj(array):
                name, array = _COMPLEX + name, np.stack([array.real, array.imag], -1)
            self._names[digest], self.arrays[name] = name, np.array(array, order="C")
        return self._names[digest]

    def get(self, name: str) -> np.ndarray:
        array = self.arrays[name]
        return array.view(np.result_type(array, np.complex64))[..., 0] if name.startswith(_COMPLEX) else array

    def checksum(self, metadata: Mapping[str, str]) -> str:
        """SHA-256 of all else that the file holds."""
        total = hashlib.sha256()
        for name in sorted(metadata.keys() - {"sha256"}):
            total.update(f"{name}\0{metadata[name]}\0".encode())
        for name in sorted(self.arrays):
            total.update(f"{name}\0".encode() + _digest(self.arrays[name]))
        return total.hexdigest()


def _digest(array: np.ndarray) -> bytes:
    return hashlib.sha256(f"{array.dtype.name}{list(array.shape)}".encode() + array.tobytes()).digest()
