"""Builds the Informer from the options of Informer2020, TSLib or TFB, under the names that they use."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from flax import nnx

from chronax.layers.options import choose
from chronax.models.informer.dialects import DIALECTS
from chronax.models.informer.network import Seq2SeqInformer

_OUR_NAMES = {
    "d_model": "hidden_size",
    "n_heads": "n_head",
    "d_ff": "conv_hidden_size",
    "e_layers": "encoder_layers",
    "d_layers": "decoder_layers",
} | {
    name: name
    for name in ("enc_in", "dec_in", "c_out", "pred_len", "factor", "dropout", "activation", "distil", "embed")
}

REQUIRED_OPTIONS = {
    "informer2020": (*_OUR_NAMES, "freq", "model", "attn", "mix"),
    "tfb": (*_OUR_NAMES, "freq", "task_name"),
    "tslib": (*_OUR_NAMES, "freq", "task_name"),
}
TIME_FEATURES = {"a": 1, "m": 1, "w": 2, "b": 3, "d": 3, "h": 4, "t": 5, "s": 6}
_STANDARDIZES = {"long_term_forecast": False, "short_term_forecast": True}
_IS_STACK = {"informer": False, "informerstack": True}


def from_upstream(upstream: str, config: Mapping[str, Any], *, rngs: nnx.Rngs) -> Seq2SeqInformer:
    """The Informer that `upstream` ("informer2020", "tslib" or "tfb") builds from `config`, in that dialect.

    `config` must hold each of `REQUIRED_OPTIONS[upstream]`: a wrong guess at one would load and forecast wrongly.
    Other entries, such as a training script's, are not read.
    """
    if missing := [name for name in choose("upstream", upstream, REQUIRED_OPTIONS) if name not in config]:
        raise ValueError(f"The {upstream} config lacks {', '.join(missing)}. Give the values used in training.")
    options = {ours: config[theirs] for theirs, ours in _OUR_NAMES.items()}
    if config["embed"] == "timeF":
        options["mark_size"] = choose("freq", config["freq"], TIME_FEATURES)
    else:
        options["mark_size"] = 5 if config["freq"] == "t" else 4

    dialect, is_stack = DIALECTS[upstream], False
    if upstream == "informer2020":
        dialect, is_stack = replace(dialect, mix=config["mix"]), choose("model", config["model"], _IS_STACK)
        options["attention"] = config["attn"]
    else:
        options["standardize"] = choose("task_name", config["task_name"], _STANDARDIZES)
    if isinstance(config["e_layers"], Sequence) != is_stack:
        raise ValueError(
            f"e_layers must be a list of depths for Informer2020's informerstack, and one depth otherwise, "
            f"got {config['e_layers']!r}."
        )
    return Seq2SeqInformer(**options, dialect=dialect, rngs=rngs)
