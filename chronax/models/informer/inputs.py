"""The inputs of an encoder-decoder forecaster."""

import math

import jax
import jax.numpy as jnp

from chronax.layers.options import at_least
from chronax.models.inputs import exogenous, read
from chronax.models.windows import Windows


def decoder_input(x_enc: jax.Array, label_len: int, pred_len: int) -> jax.Array:
    """The last `label_len` steps of the history `[B, L, C]`, followed by `pred_len` zeros."""
    at_least(1, pred_len=pred_len)
    if x_enc.ndim != 3 or not 0 <= label_len <= x_enc.shape[1]:
        raise ValueError(
            f"The history must be [batch, length, channels] and label_len between 0 and its length, "
            f"got {x_enc.shape} and label_len={label_len}."
        )
    return jnp.pad(x_enc[:, x_enc.shape[1] - label_len :], ((0, 0), (0, pred_len), (0, 0)))


def label_length(input_size: int, decoder_input_size_multiplier: float) -> int:
    """How many steps of history neuralforecast gives its decoders."""
    label_len = math.ceil(input_size * decoder_input_size_multiplier)
    if not 0 < label_len < input_size:
        raise ValueError(
            f"The decoder must start from some of the history but not all: decoder_input_size_multiplier="
            f"{decoder_input_size_multiplier} gives {label_len} of input_size={input_size} steps."
        )
    return label_len


def seq2seq_inputs(
    windows: Windows, *, input_size: int, label_len: int, h: int, futr_exog_size: int
) -> tuple[jax.Array, jax.Array | None, jax.Array, jax.Array | None]:
    """`(x_enc, x_mark_enc, x_dec, x_mark_dec)` for univariate windows. The marks are the future exogenous columns."""
    history = read(windows, "insample_y", None, input_size, 1)
    marks = exogenous(windows, "futr_exog", len(history), input_size + h, futr_exog_size)
    x_dec = decoder_input(history, label_len, h)
    if marks is None:
        return history, None, x_dec, None
    return history, marks[:, :input_size], x_dec, marks[:, input_size - label_len :]
