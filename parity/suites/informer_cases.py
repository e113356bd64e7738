"""The configs and inputs that the Informer's suites share.

A config holds a layer's constructor options, and the sizes of its inputs: `batch`, `length` and, where there is a
second sequence, `cross_length`.
"""

from collections.abc import Callable
from typing import Any

from hypothesis import strategies as st

import parity
from chronax_reference.informer.embeddings import CALENDAR
from parity.suites.forecasters import Config

NOT_OPTIONS = ("batch", "length", "cross_length", "loss")

# With factor 1, fewer queries attend than there are; with factor 5, all do. 4 heads leave a remainder of 6 features.
HEADS: dict[str, Any] = {"hidden_size": [6, 8], "n_head": [1, 4], "factor": [1, 5]}
FEED_FORWARD: dict[str, Any] = {"conv_hidden_size": [5], "dropout": [0.25], "activation": ["gelu", "relu"]}
WINDOW: dict[str, Any] = {
    "input_size": range(9, 17),
    "decoder_input_size_multiplier": [0.3, 0.5],
    "futr_exog_size": [0, 2],
    "loss": ["point", "quantile"],
    "batch": [1, 3],
}


def configs(*groups: dict[str, Any], **options: Any) -> st.SearchStrategy[dict[str, Any]]:
    """`parity.options` of `groups` and `options`, for one sample and several, and odd and even lengths."""
    merged = {name: values for group in groups for name, values in group.items()}
    return parity.options(**{"batch": [1, 3], "length": range(3, 13)} | merged | options)


def options(c: Config) -> dict[str, Any]:
    """The constructor options in `c`."""
    return {name: value for name, value in c.items() if name not in NOT_OPTIONS}


def torch_side(layer: Callable[..., Any]) -> Callable[[Config], Any]:
    """config -> the torch module `layer`."""
    return lambda c: layer(**options(c))


def jax_side(layer: Callable[..., Any]) -> Callable[[Config, Any], Any]:
    """config, rngs -> the NNX module `layer`."""
    return lambda c, rngs: layer(**options(c), rngs=rngs)


def sequence(channels: str) -> Callable[[Config], list[Any]]:
    """config -> one sequence, as wide as the option `channels` says."""
    return lambda c: [parity.floats(c["batch"], c["length"], c[channels])]


def marks(batch: int, length: int, columns: int, embed: str = "timeF") -> Any:
    """Real marks, whole numbers within each calendar table, or `None` if there are no columns."""
    if embed != "timeF":
        return parity.integers(batch, length, columns, high=[rows for _, rows in CALENDAR[:columns]])
    return parity.floats(batch, length, columns) if columns else None


def series_and_marks(c: Config) -> list[Any]:
    return [*sequence("c_in")(c), marks(c["batch"], c["length"], c["exog_input_size"], c.get("embed", "timeF"))]


def sequence_and_cross(c: Config) -> list[Any]:
    return [parity.floats(c["batch"], c[length], c["hidden_size"]) for length in ("length", "cross_length")]


def queries_keys_values(c: Config) -> list[Any]:
    """Masked attention has as many keys as queries."""
    keys = c["length"] if c["mask_flag"] else c["cross_length"]
    return [parity.floats(c["batch"], length, c["hidden_size"]) for length in (c["length"], keys, keys)]


def seq2seq(c: Config) -> list[Any]:
    """`(x_enc, x_mark_enc, x_dec, x_mark_dec)`, where the decoder's input is `cross_length` + `pred_len` long."""
    batch, past, ahead = c["batch"], c["length"], c["cross_length"] + c["pred_len"]
    past_marks, marks_ahead = (marks(batch, length, c["mark_size"], c["embed"]) for length in (past, ahead))
    return [parity.floats(batch, past, c["enc_in"]), past_marks, parity.floats(batch, ahead, c["dec_in"]), marks_ahead]
