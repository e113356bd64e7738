"""Models run a block of windows at a time, as `predict` runs them, against neuralforecast.

Layers see other rows on the two sides, so they are unpaired here. Each model's own suite compares them.
"""

from typing import Any

import jax
import torch

from chronax.blocking import map_blocks
from parity.suites.forecasters import configs, forecaster
from parity.suites.positions import POSITION_TABLE

BLOCK = 3


def in_chunks(model: Any, windows: dict[str, Any]) -> Any:
    """What neuralforecast does with `inference_windows_batch_size`."""
    chunks = torch.arange(len(windows["insample_y"])).split(BLOCK)
    return torch.cat([model(jax.tree.map(lambda x, rows=rows: x[rows], windows)) for rows in chunks])


padded = forecaster(
    "NHITS",
    configs=configs(
        batch=[2, 6, 7],
        h=[2],
        input_size=[4],
        loss=["point"],
        n_blocks=[[1, 0, 0]],
        mlp_units=[[[3, 3]]],
        futr_exog_size=[1],
    ),
    call_port=lambda model, windows: map_blocks(model, windows, BLOCK),
    unpaired=["*"],
)

mixing = forecaster(
    "TimesNet",
    configs=configs(
        batch=[4, 5],
        h=[2],
        input_size=[5],
        loss=["point"],
        hidden_size=[2],
        conv_hidden_size=[2],
        top_k=[1],
        num_kernels=[1],
        encoder_layers=[1],
        dropout=[0.0],
    ),
    call_reference=in_chunks,
    call_port=lambda model, windows: map_blocks(model, windows, BLOCK, pad=False),
    constants=POSITION_TABLE,
    unpaired=["*"],
)
