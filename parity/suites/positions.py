"""The exact value of the position table, which torch models build in float32."""

import numpy as np


def exact_position_table(shape: tuple[int, ...]) -> np.ndarray:
    """`[1, L, D]`: the imaginary and real parts of exp(i·p·10000^(-2j/D)), for each j in turn."""
    *_, length, width = shape
    turns = np.exp(1j * np.outer(np.arange(length), 10000.0 ** (-np.arange(0, width, 2) / width)))
    return np.stack([turns.imag, turns.real], axis=-1).reshape(length, -1)[:, :width].reshape(shape)


POSITION_TABLE = dict.fromkeys(("*.pe", "*.position_embedding"), exact_position_table)
