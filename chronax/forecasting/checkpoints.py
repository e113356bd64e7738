"""`checkpoint.pth` files of Informer2020, TSLib and TFB: a state dict, with none of the options that built it."""

import os
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from chronax.forecasting.weights import check_sizes, fill
from chronax.layers.options import choose
from chronax.models.informer import Seq2SeqInformer, from_upstream
from chronax.models.informer.upstream import REQUIRED_OPTIONS, TIME_FEATURES


def load_informer(checkpoint: str | os.PathLike[str], upstream: str, **options: Any) -> Seq2SeqInformer:
    """The Informer in `checkpoint`, in the dialect of `upstream` ("informer2020", "tslib" or "tfb") and in eval mode.

    Widths, depths, distilling and the kind of time embedding are read from the tensors. The options that no shape
    reveals must be given, under upstream's names: `n_heads`, `factor`, `activation` and `pred_len`; also `attn` and
    `mix` for Informer2020, and `task_name` for TSLib and TFB. `dropout` is off unless it is given. A training
    script's `**vars(args)` will do.
    """
    required = choose("upstream", upstream, REQUIRED_OPTIONS)
    state = _read(Path(checkpoint).expanduser())
    try:
        config = {"dropout": 0.0} | _revealed(state) | options
    except (KeyError, IndexError) as error:
        raise ValueError(f"{checkpoint} is not an Informer's state dict: it lacks {error}.") from error
    if missing := [name for name in required if name not in config]:
        raise ValueError(
            f"A checkpoint does not say what {', '.join(missing)} were in training, and a wrong guess would forecast "
            f"wrongly with no error. Pass them, as in load_informer(..., {missing[0]}=...)."
        )
    check_sizes({name: config[name] for name in required}, state)
    return fill(lambda rngs: from_upstream(upstream, config, rngs=rngs), state)


def _read(path: Path) -> dict[str, np.ndarray]:
    import torch

    with path.open("rb") as file:
        try:
            state = torch.load(file, map_location="cpu", weights_only=True)
        except Exception as error:  # A damaged archive raises almost any kind.
            raise ValueError(
                f"Cannot load {path}: it is truncated or damaged, or holds objects other than tensors, which are "
                "never unpickled. Save the model with torch.save(model.state_dict(), path)."
            ) from error
    if not isinstance(state, Mapping) or not all(isinstance(value, torch.Tensor) for value in state.values()):
        found = f"the keys {list(state)[:5]}" if isinstance(state, Mapping) else f"a {type(state).__name__}"
        raise ValueError(f"{path} must hold a state dict and nothing else, but has {found}.")
    if views := [key for key, value in state.items() if value.nbytes > value.untyped_storage().nbytes()]:
        raise ValueError(f"{views[0]} in {path} would allocate far more than the file holds: it repeats its values.")
    return {str(key).removeprefix("module."): value.detach().float().numpy() for key, value in state.items()}


def _revealed(state: Mapping[str, np.ndarray]) -> dict[str, Any]:
    def count(prefix: str) -> int:
        return len({found[1] for key in state if (found := re.match(rf"{re.escape(prefix)}\.(\d+)\.", key))})

    width, enc_in, _ = state["enc_embedding.value_embedding.tokenConv.weight"].shape
    stack = [count(f"encoder.encoders.{index}.attn_layers") for index in range(count("encoder.encoders"))]
    marks = "enc_embedding.temporal_embedding"
    if f"{marks}.embed.weight" in state:
        frequencies = {columns: freq for freq, columns in TIME_FEATURES.items()}
        embed, freq = "timeF", frequencies[state[f"{marks}.embed.weight"].shape[1]]
    else:
        embed = "fixed" if f"{marks}.hour_embed.emb.weight" in state else "learned"
        freq = "t" if any(key.startswith(f"{marks}.minute_embed.") for key in state) else "h"
    return {
        "enc_in": enc_in,
        "dec_in": state["dec_embedding.value_embedding.tokenConv.weight"].shape[1],
        "c_out": len(state["projection.bias" if "projection.bias" in state else "decoder.projection.bias"]),
        "d_model": width,
        "d_ff": len(state["decoder.layers.0.conv1.bias"]),
        "e_layers": stack or count("encoder.attn_layers"),
        "d_layers": count("decoder.layers"),
        "distil": any(".conv_layers." in key for key in state),
        "model": "informerstack" if stack else "informer",
        "embed": embed,
        "freq": freq,
    }
