"""Builds the reference from the options of Informer2020, TSLib or TFB."""

from collections.abc import Mapping
from typing import Any

from chronax_reference.informer.model import DIALECTS, Seq2SeqInformer

_TIME_FEATURES = {"s": 6, "t": 5, "h": 4, "d": 3, "b": 3, "w": 2, "m": 1, "a": 1}


def from_upstream(upstream: str, config: Mapping[str, Any]) -> Seq2SeqInformer:
    """The model that `upstream` ("informer2020", "tslib" or "tfb") builds from `config`."""
    dialect, original = DIALECTS[upstream], upstream == "informer2020"
    calendar_fields = 5 if config["freq"] == "t" else 4
    return Seq2SeqInformer(
        **{name: config[name] for name in ("enc_in", "dec_in", "c_out", "pred_len")},
        **{name: config[name] for name in ("factor", "dropout", "activation", "distil", "embed")},
        mark_size=_TIME_FEATURES[config["freq"]] if config["embed"] == "timeF" else calendar_fields,
        hidden_size=config["d_model"],
        n_head=config["n_heads"],
        conv_hidden_size=config["d_ff"],
        encoder_layers=config["e_layers"],
        decoder_layers=config["d_layers"],
        attention=config["attn"] if original else "prob",
        standardize=not original and config["task_name"] == "short_term_forecast",
        dialect=dialect._replace(interleaved_in_decoder_self_attention=config["mix"]) if original else dialect,
    )
